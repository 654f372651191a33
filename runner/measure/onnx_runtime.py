"""`runtime: onnxruntime`."""

import contextlib
import posixpath
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import NoneType

from runner.errors import DaisyError, InputError
from runner.files import remove_tree, sha256_of
from runner.measure.probe_link import Probe
from runner.measure.sampler import Reading, Sample, Sampler, Seconds
from runner.measure.side import Side
from runner.models.analyst import Analyst
from runner.models.exchange import INPUTS_FILE, MODEL_FILE, Explanation, Prepared
from runner.results.benchmark import Benchmark
from runner.results.model import StoredFile
from runner.results.record import Record
from runner.workflow.spec import BenchmarkSpec


class _Finished(Record):
    load_seconds: Seconds
    first_seconds: Seconds
    peak_memory: int | None
    timed_runs: list[int]
    graph_saved: bool


class OnnxSampler:
    def __init__(self, probe: Probe, warmup: int | None, on_finish: Callable[[_Finished], None]) -> None:
        self._probe = probe
        self._warmup = warmup
        self._on_finish = on_finish

    def warm_up(self) -> None:
        self._probe.call("warm_up", NoneType, runs=self._warmup)

    def sample(self) -> Sample:
        return self._probe.call("sample", Sample)

    def finish(self) -> dict[str, Reading]:
        finished = self._probe.call("finish", _Finished)
        self._probe.close()
        self._on_finish(finished)
        return {
            "load_time": Reading("s", finished.load_seconds),
            "first_inference": Reading("s", finished.first_seconds),
            **({"peak_memory": Reading("B", finished.peak_memory)} if finished.peak_memory else {}),
        }

    def close(self) -> None:
        self._probe.close()


class OnnxRuntime:
    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        self._path = path
        self._spec = spec
        self._side = side
        self._folder = Path(tempfile.mkdtemp(prefix="model-", dir=side.folder))
        self._remote = f"{side.workspace.scratch}/{self._folder.name}"
        self._analyst = Analyst(side.deadline, path)
        self._versions: dict[str, str] = {}
        self._passes = 0

    def prepare(self, result: Benchmark) -> None:
        source = self._folder / "source.onnx"
        files = [self._fetch(self._path, source)]
        for name in self._analyst.call("load", list[str], file=str(source), shown_as=self._path):
            copy = self._folder / "side" / name
            files.append(self._fetch(posixpath.join(posixpath.dirname(self._path), name), copy))
            self._side.workspace.put(copy, f"{self._remote}/model/{name}")
        prepared = self._analyst.call("prepare", Prepared, folder=str(self._folder), shapes=self._spec.shapes)
        for name in (MODEL_FILE, INPUTS_FILE):
            self._side.workspace.put(self._folder / name, f"{self._remote}/model/{name}")
        remove_tree(self._folder)
        prepared.model.files = files
        result.model = prepared.model
        result.notes += prepared.notes

    def start(self, *, profiled: bool) -> Sampler:
        spec = self._spec
        self._passes += 1
        profile = f"{self._remote}/pass-{self._passes}" if profiled else None
        probe = Probe(self._side, spec, "onnx", self._side.environment(spec))
        with contextlib.ExitStack() as on_failure, self._about_the_model():
            on_failure.callback(probe.close)
            self._versions = probe.call(
                "load",
                dict[str, str],
                model=f"{self._remote}/model/{MODEL_FILE}",
                inputs=f"{self._remote}/model/{INPUTS_FILE}",
                threads=spec.threads,
                providers=spec.providers,
                options=spec.options,
                profile=profile,
            )
            on_failure.pop_all()
        return OnnxSampler(probe, spec.warmup, lambda finished: self._keep_profile(profile, finished))

    def explain(self, result: Benchmark) -> None:
        explanation = self._analyst.call("explain", Explanation)
        if result.model:
            explanation.model.files = result.model.files
        result.model, result.layers, result.versions = explanation.model, explanation.layers, self._versions
        result.notes += explanation.notes

    def close(self) -> None:
        self._analyst.close()
        remove_tree(self._folder)
        with contextlib.suppress(DaisyError):
            self._side.run(["rm", "-rf", self._remote])

    def _fetch(self, path: str, copy: Path) -> StoredFile:
        self._side.fetch(path, self._spec.cwd, copy)
        return StoredFile(path, sha256_of(copy), copy.stat().st_size)

    def _keep_profile(self, remote: str | None, finished: _Finished) -> None:
        if remote is None:
            return
        profile, graph = self._folder / "profile.json", self._folder / "optimised.onnx"
        for file in (profile, graph) if finished.graph_saved else (profile,):
            self._side.workspace.get(f"{remote}/{file.name}", file)
        saved = str(graph) if finished.graph_saved else None
        self._analyst.call("add_profile", NoneType, profile=str(profile), graph=saved, runs=finished.timed_runs)

    @contextlib.contextmanager
    def _about_the_model(self) -> Iterator[None]:
        """The runtime's messages name our prepared copy; the user knows the model by its own path."""
        try:
            yield
        except InputError as error:
            message = str(error).replace(f"{self._remote}/model/{MODEL_FILE}", self._path)
            raise InputError(f"{self._path}: {message}") from None
