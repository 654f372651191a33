"""Vela in the runner. Nothing runs, so there are no outputs to check."""

from runner.errors import DaisyError, InputError, listed, require_extra, unknown
from runner.measure.model.runtime import Count, CountedRuntime, set_count
from runner.measure.model.tflite import TfliteModel
from runner.measure.side import Side
from runner.models.protocol import Explanation
from runner.probe.replies import Reading
from runner.results.benchmark import Counts, Placement
from runner.results.model import CPU
from runner.runtimes.vela.protocol import VelaCalls
from runner.workflow.spec import BenchmarkSpec

ACCELERATOR = "accelerator-config"
OPTIONS = (ACCELERATOR, "system-config", "memory-mode", "optimise", "arena-cache-size")


class Vela(CountedRuntime):
    model: TfliteModel[VelaCalls]

    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        require_extra("tflite", "ethosu", "Vela")
        given = {name.lstrip("-").replace("_", "-"): value for name, value in spec.options.items()}
        for name in given.keys() - OPTIONS:
            raise InputError(f"options: {unknown('option of Vela', name, OPTIONS)}")
        if ("system-config" in given) != ("memory-mode" in given):
            raise InputError('options: give Vela both "system-config" and "memory-mode", or neither.')
        self._options, self.model = {ACCELERATOR: "ethos-u55-128"} | given, TfliteModel(VelaCalls, path, spec, side)

    def prepare(self) -> None:
        spec, known, target = self.model.spec, self.model.description, self._options[ACCELERATOR]
        self.model.read()
        self.model.refuse_quantizing()
        self._found = found = self.model.analysis.estimate(self._options)
        known.layers, known.options, known.versions = found.layers, self._options, {"vela": found.version}
        known.layer_times, left = "counted", [layer for layer in found.layers if layer.unsupported]
        for layer in left:
            layer.provider, layer.cycles, layer.utilisation = CPU, None, None
        if not found.cycles:
            raise DaisyError(f"No operator runs on the {target}, which takes only integer models.")
        if left:
            names = listed(f"{layer.id} ({layer.op})" for layer in left)
            known.notes.append(f"The estimate leaves out what stays on the CPU: {names}.")
        if spec.labels or spec.reference or spec.providers or spec.threads > 1:
            known.notes.append('"labels", "reference", "providers" and "threads" are not acted on: nothing runs.')

    def explain(self) -> Explanation:
        found, target = self.model.explanation(), self._options[ACCELERATOR]
        found.counts = Counts(unit="cycles", source="compiler", hertz=self._found.hertz, target=target)
        found.placement = Placement(offloaded=sum(not x.unsupported for x in found.layers), nodes=len(found.layers))
        for layer in found.layers:
            if layer.cycles is not None:
                set_count(layer, layer.cycles, found.counts)
        return found

    def count(self) -> Count:
        found = self._found
        readings = {
            "cycles": Reading("", found.cycles, "Vela", estimated=True, repeats=True),
            "flash": Reading("B", found.flash, "the model as Vela compiles it", repeats=True),
            "ram": Reading("B", found.ram, "Vela: SRAM, without any DRAM", repeats=True),
        }
        return Count(found.cycles / found.hertz, readings)
