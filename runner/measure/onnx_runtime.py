"""`runtime: onnxruntime`."""

import contextlib
from types import NoneType

import msgspec

from runner.errors import InputError
from runner.measure import onnx_checks
from runner.measure.onnx_model import OnnxModel
from runner.measure.probe_link import Probe, start_probe
from runner.measure.sampler import Sampler
from runner.measure.session_runtime import SessionRuntime
from runner.measure.session_sampler import Finished
from runner.measure.side import Side
from runner.models.exchange import Explanation, Yardstick
from runner.results.benchmark import Benchmark, Peak
from runner.results.model import CPU
from runner.workflow.spec import BenchmarkSpec

_STOP_SPINNING = {"session.force_spinning_stop": "1"}


class OnnxRuntime(SessionRuntime):
    _model: OnnxModel

    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        super().__init__(OnnxModel(path, spec, side), "onnx", on_cpu=set(spec.providers) <= {CPU})
        self._analyst = self._model.analyst
        self._passes = 0
        self._early: list[Probe] = []

    def prepare(self, result: Benchmark) -> None:
        for _ in ("plain", "profiled"):  # The first round's processes start while the model is read.
            self._early.append(self._spawn(self._side))
        self._result = result
        self._model.prepare(result)

    def start(self, *, profiled: bool, paired: bool) -> Sampler:
        self._passes += 1
        profile = f"{self._model.remote}/pass-{self._passes}" if profiled else None
        # An idle pool of threads that still spins doubles the other side's time.
        defaults = _STOP_SPINNING if paired and self._spec.threads > 1 else None

        def keep(finished: Finished) -> None:
            if profile:
                self._keep_profile(profile, finished)

        return self._sampler(lambda probe: self._load(probe, defaults, profile), keep, profiled=profiled)

    def explain(self, result: Benchmark) -> None:
        explanation = self._analyst.call("explain", Explanation)
        result.model = msgspec.structs.replace(explanation.model, **self._model.origin)
        result.layers, result.placement, result.versions = explanation.layers, explanation.placement, self._versions
        result.notes += explanation.notes
        if self._model.compiled:
            self._model.compiled.explain(result)

    def check(self, result: Benchmark, *, in_full: bool) -> None:
        super().check(result, in_full=in_full)
        onnx_checks.add_layer_errors(self._model, result)

    def calibrate(self) -> Peak | None:
        """Only for the CPU: on a device, these models would mostly time the copies to it."""
        spec = self._spec
        if set(spec.providers) - {CPU}:
            return None
        self._side.progress(f"{spec.name}: measuring the partition's peak")
        best: dict[str, float] = {}
        with contextlib.closing(start_probe(self._side, spec, "onnx-peak", self._side.environment(spec))) as probe:
            for yardstick in self._analyst.call("yardsticks", list[Yardstick], folder=str(self._model.folder)):
                self._side.workspace.put(
                    self._model.own_file(yardstick.file), model := f"{self._model.remote}/peak.onnx"
                )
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
        super().close()

    def _fresh_probe(self) -> Probe:
        for probe in self._early:  # None may still be starting while another is timed.
            probe.call("settle", object, pin=False, core=None)
        return self._early.pop() if self._early else self._spawn(self._side)

    def _keep_profile(self, remote: str, finished: Finished) -> None:
        profile, graph = self._model.folder / "profile.json", self._model.folder / "optimised.onnx"
        for file in (profile, graph) if finished.graph else (profile,):
            self._side.workspace.get(f"{remote}/{file.name}", file)
        files = {"profile": str(profile), "graph": str(graph) if finished.graph else None}
        self._analyst.call("add_profile", NoneType, **files, runs=finished.timed_runs, exact=finished.graph == "exact")

    def _load(self, probe: Probe, defaults: dict[str, str] | None = None, profile: str | None = None) -> None:
        model, spec = self._model, self._spec
        options = (defaults or {}) | model.options
        session = {"threads": spec.threads, "providers": spec.providers, "options": options, "profile": profile}
        try:
            self._versions = probe.call("load", dict[str, str], model=model.file, inputs=model.inputs, **session)
        except InputError as error:
            # The runtime's messages name our prepared copy; the user knows the model by its own path.
            raise InputError(f"{model.path}: {str(error).replace(model.file, model.path)}") from None
