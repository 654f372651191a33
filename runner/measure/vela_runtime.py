"""`runtime: vela`: a compiler's estimates for an Ethos-U accelerator."""

from runner.errors import DaisyError, InputError, listed, require_extra, unknown
from runner.measure.counted import Counted, CountingRuntime, set_count
from runner.measure.runtime import Outputs
from runner.measure.sampler import Reading
from runner.measure.side import Side
from runner.measure.tflite_model import TfliteModel
from runner.models.exchange import VelaEstimate
from runner.results.benchmark import Benchmark, Counts, Placement
from runner.results.model import CPU
from runner.workflow.spec import BenchmarkSpec

ACCELERATOR = "accelerator-config"
OPTIONS = (ACCELERATOR, "system-config", "memory-mode", "optimise", "arena-cache-size")


class VelaRuntime(CountingRuntime):
    outputs: Outputs | None = None

    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        require_extra("tflite", "ethosu", "Vela")
        given = {name.lstrip("-").replace("_", "-"): value for name, value in spec.options.items()}
        for name in given.keys() - OPTIONS:
            raise InputError(f"options: {unknown('option of Vela', name, OPTIONS)}")
        if ("system-config" in given) != ("memory-mode" in given):
            raise InputError('options: give Vela both "system-config" and "memory-mode", or neither.')
        self._options, self._model = {ACCELERATOR: "ethos-u55-128"} | given, TfliteModel(path, spec, side)

    def prepare(self, result: Benchmark) -> None:
        spec, target = self._model.spec, self._options[ACCELERATOR]
        self._model.prepare(result)
        self._model.refuse_quantizing()
        self._found = found = self._model.analyst.call("estimate", VelaEstimate, options=self._options)
        result.layers, result.options, result.versions = found.layers, self._options, {"vela": found.version}
        left = [layer for layer in result.layers if layer.unsupported]
        for layer in left:
            layer.provider, layer.cycles, layer.utilisation = CPU, None, None
        if not found.cycles:
            raise DaisyError(f"No operator runs on the {target}, which takes only integer models.")
        if left:
            names = listed(f"{layer.id} ({layer.op})" for layer in left)
            result.notes.append(f"The estimate leaves out what stays on the CPU: {names}.")
        if spec.labels or spec.reference or spec.providers or spec.threads > 1:
            result.notes.append('"labels", "reference", "providers" and "threads" are not acted on: nothing runs.')
        result.placement = Placement(offloaded=len(result.layers) - len(left), nodes=len(result.layers))

    def explain(self, result: Benchmark) -> None:
        target = self._options[ACCELERATOR]
        result.counts = counts = Counts(unit="cycles", source="compiler", hertz=self._found.hertz, target=target)
        result.layer_times = "counted"
        for layer in result.layers:
            if layer.cycles is not None:
                set_count(layer, layer.cycles, counts)

    def check(self, result: Benchmark, *, in_full: bool) -> None:
        """There are no outputs."""

    def set_against(self, base: Outputs | None) -> None:
        """There are no outputs."""

    def close(self) -> None:
        self._model.close()

    def _count(self) -> Counted:
        found = self._found
        return found.cycles / found.hertz, {
            "cycles": Reading("", found.cycles, "Vela", estimated=True, repeats=True),
            "flash": Reading("B", found.flash, "the model as Vela compiles it", repeats=True),
            "ram": Reading("B", found.ram, "Vela: SRAM, without any DRAM", repeats=True),
        }
