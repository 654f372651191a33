"""One benchmark against its base: whether to pair, the verdict, and what explains it."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from runner.blame.differences import differences
from runner.blame.layers import changed_layers
from runner.errors import DaisyError
from runner.measure.pairing import Pairing
from runner.measure.side import Side
from runner.measure.stopping import Plan
from runner.measure.subject import Subject
from runner.measure.turns import Turns
from runner.results.comparison import Comparison, Difference
from runner.results.correctness import OutputChange
from runner.workflow.spec import BenchmarkSpec

_WHAT_RUNS = ("threads", "shapes", "runtime", "providers", "options", "env", "warmup")


@dataclass(frozen=True, kw_only=True)
class Against:
    """The base of one benchmark."""

    spec: BenchmarkSpec
    side: Side
    turns: Turns
    rules: BenchmarkSpec
    """Whose threshold, budget and number of rounds apply."""
    comparisons: int
    share: float
    always_measure: bool
    stored: Sequence[Difference]
    """How the two sides' /data and images differ."""


def compare(head: Subject, spec: BenchmarkSpec, side: Side, base: Subject, against: Against) -> Comparison:
    """Unless the sides are identical, this takes the head's rounds and concludes it. Raises BaseFailedError."""
    rules, turns = against.rules, against.turns
    with turns.of_base():
        base.prepare()
        if base.result.versions.get("timer") != head.result.versions.get("timer"):
            raise DaisyError("only one side's image has Python, so the two would not be timed alike.")
    if not against.always_measure and _identical(head, spec, base, against):
        same = Comparison(verdict="unchanged", ratio=1.0, interval=(1, 1), threshold=rules.threshold, identical=True)
        return msgspec.structs.replace(same, outputs=OutputChange(verdict="same"))
    plan = Plan(
        threshold=rules.threshold,
        measurements=rules.measurements,
        exact=rules.measurements is not None and not head.has_layers,
        budget=rules.budget,
        patience=rules.default_budget,
        comparisons=against.comparisons,
        remaining=lambda: min(side.deadline.remaining, against.side.deadline.remaining),
        share=against.share,
    )
    comparison = Pairing(base, head, turns, plan, lambda text: side.progress(f"{spec.name}: {text}")).run()
    with turns.of_base():
        base.conclude(in_full=False)
    head.conclude(in_full=True)
    comparison.layers = changed_layers(base.result, head.result, comparison.verdict)
    comparison.differences = [*differences(base.result, against.spec, head.result, spec), *against.stored]
    comparison.outputs, ours, theirs = head.set_against(base.outputs()), head.result.accuracy, base.result.accuracy
    if comparison.outputs and ours and theirs:
        comparison.outputs.base_top1, comparison.outputs.same_labels = theirs.top1, ours.labels == theirs.labels
    return comparison


def _identical(head: Subject, spec: BenchmarkSpec, base: Subject, against: Against) -> bool:
    def inputs(subject: Subject, given: BenchmarkSpec) -> object:
        model = subject.result.model
        files = model and [[file.sha256 for file in group] for group in (model.files, model.input_files)]
        recipe = given.inputs and msgspec.structs.replace(given.inputs, path="")
        return (
            files,
            recipe,
            model and model.inputs,
            subject.result.quantization,
            [getattr(given, key) for key in _WHAT_RUNS],
        )

    if not head.has_layers or inputs(head, spec) != inputs(base, against.spec):
        return False
    with against.turns.of_base():
        theirs = base.fingerprint()
    return theirs is not None and theirs == head.fingerprint()
