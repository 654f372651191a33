"""Whether a model of any format computes the right thing on its partition."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import NoneType

from runner.errors import (
    CancelledError,
    DaisyError,
    InputError,
    TimedOutError,
    UnreachableError,
    one_line,
    without_output,
)
from runner.files import copy_file
from runner.gates.outputs import needs_the_bases_agreement
from runner.measure.hosted_model import HostedModel
from runner.measure.probe_link import checking
from runner.measure.runtime import Outputs
from runner.models.exchange import Classifier
from runner.results.benchmark import Benchmark
from runner.results.correctness import ROUNDING, Accuracy, Agreement, NonFinite, Output, OutputChange, unequal_share


def check_outputs(outputs: Outputs, *, in_full: bool) -> None:
    """Look for NaN and Inf and, `in_full`, compare them with the reference's."""
    model, result = outputs.model, outputs.result
    result.non_finite = model.analyst.call("checking.non_finite", NonFinite, file=str(outputs.file))
    if not in_full:
        return
    model.side.progress(f"{result.name}: comparing its outputs with the reference's")
    problems: list[str] = []
    result.agreement = _agreement(outputs, problems)
    if problems and model.spec.reference:
        raise InputError(f"reference: {model.spec.reference} cannot serve: {problems[0].partition(': ')[2]}")
    result.notes += problems


def add_accuracy(model: HostedModel, result: Benchmark, predict: Callable[[Path], list[list[int]]]) -> None:
    """`predict` gives the likeliest classes of each sample in a file of feeds."""
    analyst, chunk = model.analyst, model.folder / "chunk.npz"
    model.side.progress(f"{result.name}: classifying the samples")
    while analyst.call("checking.write_chunk", int, file=str(chunk), with_reference=result.agreement is not None):
        analyst.call("checking.add_classes", NoneType, tops=predict(chunk))
    result.accuracy = analyst.call("checking.accuracy", Accuracy)


def add_accuracy_by_probe(model: HostedModel, result: Benchmark) -> None:
    side, there = model.side, f"{model.remote}/chunk.npz"
    classifier = model.analyst.call("checking.classifier", Classifier)
    where = {"output": classifier.output, "batch": classifier.batch, "are_scores": classifier.are_scores}
    with checking(side, model.spec, model.file, model.spec.providers, model.options) as probe:

        def predict(chunk: Path) -> list[list[int]]:
            side.workspace.put(chunk, there)
            return probe.call("predict", list[list[int]], feeds=there, **where)

        add_accuracy(model, result, predict)


def output_change(head: Outputs, base: Outputs) -> OutputChange:
    change, ours, theirs = _closeness(head, base), head.result, base.result
    change.base_non_finite = theirs.non_finite
    random = [each.model.analyst.call("checking.random_outputs", int) for each in (head, base)]
    change.newly_random = random[0] > 0 and random[1] == 0
    if change.verdict == "different":
        made = [each.quantization and each.quantization.options for each in (ours, theirs)]
        change.weights_changed = made[0] != made[1] or bool(_weights(head) - _weights(base))
    if needs_the_bases_agreement(ours, change):
        change.base_agreement = _agreement(base, [])
    if ours.accuracy and theirs.accuracy:
        change.set_scores(ours.accuracy, theirs.accuracy)
    return change


def _agreement(outputs: Outputs, problems: list[str]) -> Agreement | None:
    with noting(problems, "Its outputs were not checked, for want of a reference"):
        arguments = {"file": str(outputs.file), "generated": not outputs.model.spec.inputs}
        return outputs.model.analyst.call("checking.against_reference", Agreement, **arguments)
    return None


def _weights(outputs: Outputs) -> set[str]:
    return outputs.model.analyst.call("weights", set[str])


def _closeness(head: Outputs, base: Outputs) -> OutputChange:
    reasons = [] if head.model.feed == base.model.feed else ["The sides have different inputs."]
    outputs: list[Output] = []
    with noting(reasons, "They cannot be set against the base"):
        if not reasons:
            copy_file(base.file, copy := head.model.folder / "base-outputs.npz")  # It sees only its own folder.
            files = {"file": str(head.file), "base_file": str(copy)}
            outputs = head.model.analyst.call("checking.against_base", list[Output], **files)
    if not (compared := [output for output in outputs if not output.random]):
        return OutputChange(verdict="unknown", reason=[*reasons, "They are random by design."][0])
    lowest = min((output.sqnr for output in compared if output.sqnr is not None), default=None)
    errors = [output.largest_error for output in compared if output.largest_error is not None]
    problem = next((f'"{output.name}" {output.problem}.' for output in compared if output.problem), None)
    change = OutputChange(verdict="close" if any(errors) else "same", sqnr=lowest, reason=problem)
    change.largest_error, change.unequal = max(errors, default=None), unequal_share(compared)
    if any(output.unequal for output in compared) or (lowest is not None and lowest < ROUNDING):
        change.verdict = "different"
    return change


@contextlib.contextmanager
def noting(notes: list[str], what: str) -> Iterator[None]:
    """The times stand without it."""
    try:
        yield
    except (CancelledError, TimedOutError, UnreachableError):
        raise
    except DaisyError as error:
        notes.append(f"{what}: {one_line(without_output(str(error)), 500)}")
