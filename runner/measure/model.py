"""A `model:` benchmark, with any runtime."""

from collections.abc import Callable

from runner.errors import InputError, unknown
from runner.measure import metrics, valgrind
from runner.measure.extra_run import ExtraRun
from runner.measure.findings import find
from runner.measure.mcu_choices import for_partition
from runner.measure.mcu_runtime import McuRuntime
from runner.measure.onnx_runtime import OnnxRuntime
from runner.measure.rounds import Batch, Rounds
from runner.measure.runtime import Outputs, Runtime
from runner.measure.sampler import Sampler
from runner.measure.side import Side
from runner.measure.tflite_runtime import TfliteRuntime
from runner.measure.utilisation import add_utilisation
from runner.measure.vela_runtime import VelaRuntime
from runner.models.firmware.exchange import AIDGE, EMX
from runner.results.benchmark import Benchmark, Metric
from runner.results.correctness import OutputChange
from runner.workflow.spec import BenchmarkSpec

RUNTIMES: dict[str, Callable[[str, BenchmarkSpec, Side], Runtime]] = {
    "onnxruntime": OnnxRuntime,
    "litert": TfliteRuntime,
    "tflite-micro": TfliteRuntime,
    "vela": VelaRuntime,
    AIDGE: McuRuntime,
    EMX: McuRuntime,
}


class ModelSubject:
    batch = Batch(least=3, most=20, seconds=1.0)
    has_layers = True

    def __init__(self, path: str, spec: BenchmarkSpec, side: Side, result: Benchmark) -> None:
        if spec.runtime not in RUNTIMES:
            raise InputError(unknown("runtime", spec.runtime, RUNTIMES))
        spec = for_partition(spec, side.partition, result.notes)
        result.threads, result.providers, result.options = spec.threads, spec.providers, spec.options
        self.result, self.rounds = result, Rounds()
        self._spec, self._side = spec, side
        if side.leftovers:
            side.run(["rm", "-rf", *side.leftovers])
            side.leftovers.clear()
        runtime = McuRuntime if side.partition.kind == "mcu" else RUNTIMES[spec.runtime]
        self._runtime = runtime(path, spec, side)
        self.is_counted = self._runtime.is_counted

    def prepare(self) -> None:
        self._side.progress(f"{self.result.name}: preparing the model")
        self._runtime.prepare(self.result)

    def start(self, *, profiled: bool, paired: bool) -> Sampler:
        return self._runtime.start(profiled=profiled, paired=paired)

    def fingerprint(self) -> str | None:
        return self._runtime.fingerprint()

    def conclude(self, *, in_full: bool) -> None:
        result = self.result
        result.latency, result.metrics = self.rounds.latency(), self.rounds.metrics(result.unavailable)
        self._runtime.explain(result)
        self._runtime.check(result, in_full=in_full)
        if self.is_counted:
            missing = (name for name in self._spec.metrics if name not in result.metrics)
            result.unavailable = dict.fromkeys(missing, "this board or runtime gives no such figure")
            return
        metrics.complete(result, self._spec, self._side, self.rounds.figures, self._count)
        if in_full and not result.emulated:
            add_utilisation(result, self._side.peaks.for_benchmark(result, self._runtime.calibrate))
            result.findings = find(result)

    def outputs(self) -> Outputs | None:
        return self._runtime.outputs

    def set_against(self, base: Outputs | None) -> OutputChange | None:
        return self._runtime.set_against(base)

    def close(self) -> None:
        self._runtime.close()

    def _count(self, run: ExtraRun) -> Metric:
        return valgrind.count_inference(run, lambda under: self._runtime.infer_marked(run, under))
