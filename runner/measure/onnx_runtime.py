"""`runtime: onnxruntime`."""

import contextlib
import posixpath
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import NoneType
from typing import Literal

import msgspec

from runner.errors import DaisyError, InputError
from runner.files import remove_tree
from runner.measure.model_files import ModelFiles
from runner.measure.probe_link import Probe, start_probe
from runner.measure.sampler import Reading, Sample, Sampler, Seconds
from runner.measure.side import Side
from runner.models.analyst import Analyst
from runner.models.exchange import INPUTS_FILE, MODEL_FILE, Explanation, Prepared, Yardstick
from runner.results.benchmark import Benchmark, Peak
from runner.results.model import CPU
from runner.results.record import Record
from runner.workflow.spec import BenchmarkSpec

_STOP_SPINNING = {"session.force_spinning_stop": "1"}


class _Finished(Record):
    load_seconds: Seconds
    first_seconds: Seconds
    peak_memory: int | None
    gpu_memory: int | None
    gpu_energy: float | None
    timed_runs: list[int]
    graph: Literal["exact", "cpu-only"] | None
    """Which optimised graph was saved."""


class OnnxSampler:
    def __init__(
        self, probe: Probe, spec: BenchmarkSpec, load: Callable[[], None], on_finish: Callable[[_Finished], None]
    ) -> None:
        self.steady = spec.threads == 1 and set(spec.providers) <= {CPU}
        self._probe = probe
        self._warmup = spec.warmup
        self._load = load
        self._on_finish = on_finish

    def settle(self, core: int | None) -> int | None:
        chosen = self._probe.call("settle", object, pin=self.steady, core=core)
        return chosen if isinstance(chosen, int) else None

    def warm_up(self) -> None:
        self._load()
        self._probe.call("warm_up", NoneType, runs=self._warmup)

    def sample(self) -> Sample:
        return self._probe.call("sample", Sample)

    def finish(self) -> dict[str, Reading]:
        finished = self._probe.call("finish", _Finished)
        self._probe.close()
        self._on_finish(finished)
        optional = (
            ("peak_memory", "B", finished.peak_memory),
            ("gpu_memory", "B", finished.gpu_memory),
            ("gpu_energy", "J", finished.gpu_energy),
        )
        return {
            "load_time": Reading("s", finished.load_seconds),
            "first_inference": Reading("s", finished.first_seconds),
            **{name: Reading(unit, value) for name, unit, value in optional if value and value > 0},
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
        self._analyst = Analyst(side.deadline, path, gives_way=side.is_remote)
        self._versions: dict[str, str] = {}
        self._origin: dict[str, object] = {}
        self._passes = 0
        self._early: list[Probe] = []

    def prepare(self, result: Benchmark) -> None:
        spec, source = self._spec, self._folder / "source.onnx"
        for _ in ("plain", "profiled"):  # The first round's processes start while the model is read.
            self._early.append(self._spawn())
        fetcher = ModelFiles(self._side, spec.cwd, self._analyst)
        files = [fetcher.fetch(self._path, source)]
        for name in self._analyst.call("load", list[str], file=str(source), shown_as=self._path):
            copy = self._folder / "side" / name
            try:
                files.append(fetcher.fetch(posixpath.join(posixpath.dirname(self._path), name), copy))
            except InputError as error:
                raise InputError(f"{self._path} keeps its weights in another file: {error}") from None
            self._side.workspace.put(copy, f"{self._remote}/model/{name}")
        revision = fetcher.revision
        inputs = fetcher.fetch_inputs(spec.inputs.path, self._folder / "inputs") if spec.inputs else {}
        prepared = self._analyst.call(
            "prepare",
            Prepared,
            folder=str(self._folder),
            shapes=spec.shapes,
            inputs=spec.inputs,
            input_files={copy: file.path for copy, file in inputs.items()},
        )
        for name in (MODEL_FILE, INPUTS_FILE):
            self._side.workspace.put(self._folder / name, f"{self._remote}/model/{name}")
        remove_tree(self._folder)
        self._origin = {"files": files, "input_files": list(inputs.values()), "revision": revision}
        result.model = msgspec.structs.replace(prepared.model, **self._origin)
        result.notes += prepared.notes

    def start(self, *, profiled: bool, paired: bool) -> Sampler:
        spec = self._spec
        self._passes += 1
        profile = f"{self._remote}/pass-{self._passes}" if profiled else None
        # An idle pool of threads that still spins doubles the other side's time.
        options = _STOP_SPINNING | spec.options if paired and spec.threads > 1 else spec.options
        probe = self._fresh_probe()
        return OnnxSampler(
            probe,
            spec,
            lambda: self._load(probe, options, profile),
            lambda finished: self._keep_profile(profile, finished),
        )

    def fingerprint(self) -> str | None:
        spec = self._spec
        with contextlib.closing(self._fresh_probe()) as probe:
            self._load(probe, spec.options, None)
            digest = probe.call("fingerprint", object, options=spec.options)
        return f"{digest} {self._versions}" if digest else None

    def explain(self, result: Benchmark) -> None:
        explanation = self._analyst.call("explain", Explanation)
        result.model = msgspec.structs.replace(explanation.model, **self._origin)
        result.layers, result.placement, result.versions = explanation.layers, explanation.placement, self._versions
        result.notes += explanation.notes

    def calibrate(self) -> Peak | None:
        """Only for the CPU: on a device, these models would mostly time the copies to it."""
        spec = self._spec
        if set(spec.providers) - {CPU}:
            return None
        self._side.progress(f"{spec.name}: measuring the partition's peak, once")
        best: dict[str, float] = {}
        with contextlib.closing(start_probe(self._side, spec, "onnx-peak", self._side.environment(spec))) as probe:
            for yardstick in self._analyst.call("yardsticks", list[Yardstick], folder=str(self._folder)):
                self._side.workspace.put(Path(yardstick.file), model := f"{self._remote}/peak.onnx")
                rate = yardstick.amount / max(probe.call("fastest", float, model=model, threads=spec.threads), 1e-9)
                best[yardstick.measures] = max(rate, best.get(yardstick.measures, 0.0))
        return Peak(
            source="measured",
            ops_per_second=best["ops"],
            int8_ops_per_second=best["int8_ops"],
            bytes_per_second=best["bytes"],
        )

    def close(self) -> None:
        self._analyst.close()
        for probe in self._early:
            probe.close()
        remove_tree(self._folder)
        with contextlib.suppress(DaisyError):
            self._side.run(["rm", "-rf", self._remote])

    def _spawn(self) -> Probe:
        return start_probe(self._side, self._spec, "onnx", self._side.environment(self._spec))

    def _fresh_probe(self) -> Probe:
        for probe in self._early:  # None may still be starting while another is timed.
            probe.call("settle", object, pin=False, core=None)
        return self._early.pop() if self._early else self._spawn()

    def _keep_profile(self, remote: str | None, finished: _Finished) -> None:
        if remote is None:
            return
        profile, graph = self._folder / "profile.json", self._folder / "optimised.onnx"
        for file in (profile, graph) if finished.graph else (profile,):
            self._side.workspace.get(f"{remote}/{file.name}", file)
        files = {"profile": str(profile), "graph": str(graph) if finished.graph else None}
        self._analyst.call("add_profile", NoneType, **files, runs=finished.timed_runs, exact=finished.graph == "exact")

    def _load(self, probe: Probe, options: dict[str, str], profile: str | None) -> None:
        model = f"{self._remote}/model/{MODEL_FILE}"
        try:
            self._versions = probe.call(
                "load",
                dict[str, str],
                model=model,
                inputs=f"{self._remote}/model/{INPUTS_FILE}",
                threads=self._spec.threads,
                providers=self._spec.providers,
                options=options,
                profile=profile,
            )
        except InputError as error:
            # The runtime's messages name our prepared copy; the user knows the model by its own path.
            raise InputError(f"{self._path}: {str(error).replace(model, self._path)}") from None
