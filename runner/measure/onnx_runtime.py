"""`runtime: onnxruntime`."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from types import NoneType

import msgspec

from runner.errors import InputError
from runner.measure import checks, metrics, onnx_checks, valgrind
from runner.measure.extra_run import ExtraRun, NotHereError
from runner.measure.onnx_model import OnnxModel
from runner.measure.probe_link import Probe, start_probe
from runner.measure.runtime import Outputs
from runner.measure.sampler import Sampler
from runner.measure.session_sampler import Finished, SessionSampler
from runner.measure.side import Side
from runner.models.exchange import Explanation, Yardstick
from runner.results.benchmark import Benchmark, Peak
from runner.results.correctness import OutputChange
from runner.results.model import CPU
from runner.workflow.spec import BenchmarkSpec

_STOP_SPINNING = {"session.force_spinning_stop": "1"}


class OnnxRuntime:
    is_counted = False

    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        self._spec, self._side = spec, side
        self._model = OnnxModel(path, spec, side)
        self._analyst = self._model.analyst
        self._versions: dict[str, str] = {}
        self._passes = 0
        self._early: list[Probe] = []
        self.outputs: Outputs | None = None

    def prepare(self, result: Benchmark) -> None:
        for _ in ("plain", "profiled"):  # The first round's processes start while the model is read.
            self._early.append(self._spawn())
        self._result = result
        self._model.prepare(result)

    def start(self, *, profiled: bool, paired: bool) -> Sampler:
        spec, model = self._spec, self._model
        self._passes += 1
        profile = f"{model.remote}/pass-{self._passes}" if profiled else None
        outputs = None if profiled or self.outputs else f"{model.remote}/outputs.npz"
        # An idle pool of threads that still spins doubles the other side's time.
        options = _STOP_SPINNING | model.options if paired and spec.threads > 1 else model.options
        probe = self._fresh_probe()

        def keep(finished: Finished, unavailable: dict[str, str]) -> None:
            self._result.unavailable |= unavailable
            if profile:
                self._keep_profile(profile, finished)
            if outputs:
                self._side.workspace.get(outputs, file := model.folder / "outputs.npz")
                self.outputs = Outputs(file, model.feed)

        checked = {"feeds": model.checked, "outputs": outputs} if outputs else {}
        meters = {} if profiled else metrics.meters(spec, self._side)
        sampler = SessionSampler(probe, spec, lambda: self._load(probe, options, profile), keep, checked, meters)
        sampler.steady = spec.threads == 1 and set(spec.providers) <= {CPU}
        return sampler

    def infer_marked(self, run: ExtraRun, under: Sequence[str]) -> None:
        spec, side = self._spec, run.side
        if set(spec.providers) - {CPU} or spec.threads > 1:
            raise NotHereError(
                "there is no counter, and valgrind counts only a model that runs on one thread of the CPU"
            )
        with contextlib.closing(start_probe(side, spec, "onnx", side.environment(spec), under)) as probe:
            self._load(probe, self._model.options, None)
            probe.call("marked_runs", NoneType, count=valgrind.INFERENCES)

    def fingerprint(self) -> str | None:
        with contextlib.closing(self._fresh_probe()) as probe:
            self._load(probe, self._model.options, None)
            digest = probe.call("fingerprint", object, options=self._model.options)
        return f"{digest} {self._versions}" if digest else None

    def explain(self, result: Benchmark) -> None:
        explanation = self._analyst.call("explain", Explanation)
        result.model = msgspec.structs.replace(explanation.model, **self._model.origin)
        result.layers, result.placement, result.versions = explanation.layers, explanation.placement, self._versions
        result.notes += explanation.notes
        if self._model.compiled:
            self._model.compiled.explain(result)

    def check(self, result: Benchmark, *, in_full: bool) -> None:
        if in_full and self.outputs:
            checks.add_agreement(self._model, self.outputs, result)
            onnx_checks.add_layer_errors(self._model, result)
        if self._spec.labels:
            checks.add_accuracy_by_probe(self._model, result)

    def set_against(self, base: Outputs | None) -> OutputChange | None:
        return checks.output_change(self._model, self.outputs, base) if base and self.outputs else None

    def calibrate(self) -> Peak | None:
        """Only for the CPU: on a device, these models would mostly time the copies to it."""
        spec = self._spec
        if set(spec.providers) - {CPU}:
            return None
        self._side.progress(f"{spec.name}: measuring the partition's peak, once")
        best: dict[str, float] = {}
        with contextlib.closing(start_probe(self._side, spec, "onnx-peak", self._side.environment(spec))) as probe:
            for yardstick in self._analyst.call("yardsticks", list[Yardstick], folder=str(self._model.folder)):
                self._side.workspace.put(Path(yardstick.file), model := f"{self._model.remote}/peak.onnx")
                rate = yardstick.amount / max(probe.call("fastest", float, model=model, threads=spec.threads), 1e-9)
                best[yardstick.measures] = max(rate, best.get(yardstick.measures, 0.0))
        return Peak(
            source="measured",
            ops_per_second=best["ops"],
            int8_ops_per_second=best["int8_ops"],
            bytes_per_second=best["bytes"],
        )

    def close(self) -> None:
        for probe in self._early:
            probe.close()
        self._model.close()

    def _spawn(self) -> Probe:
        return start_probe(self._side, self._spec, "onnx", self._side.environment(self._spec))

    def _fresh_probe(self) -> Probe:
        for probe in self._early:  # None may still be starting while another is timed.
            probe.call("settle", object, pin=False, core=None)
        return self._early.pop() if self._early else self._spawn()

    def _keep_profile(self, remote: str, finished: Finished) -> None:
        profile, graph = self._model.folder / "profile.json", self._model.folder / "optimised.onnx"
        for file in (profile, graph) if finished.graph else (profile,):
            self._side.workspace.get(f"{remote}/{file.name}", file)
        files = {"profile": str(profile), "graph": str(graph) if finished.graph else None}
        self._analyst.call("add_profile", NoneType, **files, runs=finished.timed_runs, exact=finished.graph == "exact")

    def _load(self, probe: Probe, options: dict[str, str], profile: str | None) -> None:
        model, spec = self._model, self._spec
        session = {"threads": spec.threads, "providers": spec.providers, "options": options, "profile": profile}
        try:
            self._versions = probe.call("load", dict[str, str], model=model.file, inputs=model.inputs, **session)
        except InputError as error:
            # The runtime's messages name our prepared copy; the user knows the model by its own path.
            raise InputError(f"{model.path}: {str(error).replace(model.file, model.path)}") from None
