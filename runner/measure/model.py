"""Measuring a `model:` benchmark, with any runtime."""

import contextlib
from collections.abc import Callable

from runner.errors import InputError, unknown
from runner.measure.findings import find
from runner.measure.onnx_runtime import OnnxRuntime
from runner.measure.rounds import Batch, Rounds, schedule
from runner.measure.runtime import Runtime
from runner.measure.side import Side
from runner.measure.utilisation import add_utilisation
from runner.results.benchmark import Benchmark
from runner.workflow.spec import BenchmarkSpec

RUNTIMES: dict[str, Callable[[str, BenchmarkSpec, Side], Runtime]] = {
    "onnxruntime": OnnxRuntime,
}

INFERENCES = Batch(least=3, most=20, seconds=1.0)
PROFILED_ROUNDS = 10


def measure_model(path: str, spec: BenchmarkSpec, side: Side, result: Benchmark) -> None:
    """Latency comes from plain sessions and layer times from profiled ones.

    They alternate, so that a slow minute of the machine is in both or in neither.
    """
    if spec.runtime not in RUNTIMES:
        raise InputError(unknown("runtime", spec.runtime, RUNTIMES))
    result.threads, result.providers, result.options = spec.threads, spec.providers, spec.options
    plain, profiled = Rounds(), Rounds()
    with contextlib.closing(RUNTIMES[spec.runtime](path, spec, side)) as runtime:
        side.progress(f"{spec.name}: preparing the model")
        runtime.prepare(result)
        for index in schedule(spec, side, plain, result.notes):
            plain.take(runtime.start(profiled=False), INFERENCES)
            if index < PROFILED_ROUNDS:
                profiled.take(runtime.start(profiled=True), INFERENCES)
        result.latency, result.metrics = plain.latency(), plain.metrics()
        runtime.explain(result)
        add_utilisation(result, side.peaks.for_benchmark(result, runtime.calibrate))
    result.findings = find(result)
