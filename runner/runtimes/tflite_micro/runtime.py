"""TFLite Micro in the runner."""

import contextlib

from runner.errors import DaisyError, InputError, listed
from runner.measure.model.scenarios import phases_of
from runner.measure.model.tflite import SlicedRuntime, TfliteModel
from runner.measure.side import Side
from runner.models.protocol import Explanation, TfliteCalls
from runner.results.benchmark import Metric
from runner.runtimes.tflite_micro.probe import MicroSession
from runner.workflow.spec import BenchmarkSpec

ON_THIS_CPU = (
    "TFLite Micro ran its reference kernels on the partition's own CPU, so the times are not a microcontroller's. "
    "With 32-bit pointers the arena is a little smaller."
)


class TfliteMicro(SlicedRuntime[MicroSession]):
    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        if spec.providers or spec.options or spec.threads > 1:
            raise InputError(
                'TFLite Micro has one thread and one set of kernels. Remove "threads", "providers" and "options".'
            )
        super().__init__(MicroSession, TfliteModel(TfliteCalls, path, spec, side), on_cpu=True)

    def prepare(self) -> None:
        """Prepare the model and try it whole. An operator that fails on its own may still work in its model."""
        self.model.read()
        self.model.refuse_quantizing()
        self._send()
        self.model.description.notes.append(ON_THIS_CPU)
        try:
            with contextlib.closing(self._spawn(self._side)) as probe:
                self._load(probe.call, phases_of(self.model)[0])
                probe.call.warm_up(0)
                self._arena = probe.call.arena()
        except DaisyError as error:
            if type(error) not in (DaisyError, InputError):
                raise
            with self.untimed({}) as session:
                reasons = session.unsupported(self.model.slices)
            for layer in (layers := self.model.description.layers):
                layer.unsupported = reasons.get(layer.id)
            found = [f"{x.op} (operator {x.id}: {x.unsupported})" for x in layers if x.unsupported]
            raise (DaisyError(f"TFLite Micro cannot run {listed(found, 3)}.") if found else error) from None
        if not self._spec.reference and (refusal := self.model.analysis.reference_refusal()):
            self.has_reference = False
            self.model.description.notes.append(
                f'Only TFLite Micro can run it, so its outputs are checked only if you name a "reference". {refusal}'
            )

    def _add_own(self, found: Explanation) -> None:
        if self._arena:
            found.metrics["arena"] = Metric("B", self._arena, [self._arena], "TFLite Micro", repeats=True)
