"""Whether an ONNX model computes the right thing on its partition and, if not, where it goes wrong."""

import contextlib
import math
from collections.abc import Iterator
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
from runner.measure.divergence import Errors, find_divergence
from runner.measure.onnx_model import OnnxModel
from runner.measure.probe_link import checking
from runner.measure.quantization import can_saturate
from runner.measure.runtime import Outputs
from runner.models.exchange import Classifier, Tensors
from runner.results.benchmark import Benchmark
from runner.results.correctness import ROUNDING, Accuracy, Agreement, Output, OutputChange
from runner.results.model import CPU

MOST_TENSOR_BYTES = 2e9
SUSPECT = 30.0
"""An integer layer whose own SQNR is under this may be saturating."""
_NO_SATURATION = {"session.x64quantprecision": "1"}
_LOW_PRECISIONS = ("int8", "uint8", "float16", "bfloat16")


def add_agreement(model: OnnxModel, outputs: Outputs, result: Benchmark) -> None:
    model.side.progress(f"{result.name}: comparing its outputs with the reference's")
    problems: list[str] = []
    with _noting(problems, "Its outputs were not checked, for want of a reference"):
        arguments = {"file": str(outputs.file), "generated": not model.spec.inputs}
        result.agreement = model.analyst.call("checking.against_reference", Agreement, **arguments)
    if problems and model.spec.reference:
        raise InputError(f"reference: {model.spec.reference} cannot serve: {problems[0].partition(': ')[2]}")
    result.notes += problems
    if result.agreement and _is_worth_a_look(result, result.agreement):
        model.side.progress(f"{result.name}: finding each layer's error")
        with _noting(result.notes, "The error of each layer could not be found"):
            _add_divergence(model, result, result.agreement)


def accuracy(model: OnnxModel, *, with_reference: bool) -> Accuracy:
    spec, side, analyst = model.spec, model.side, model.analyst
    classifier = analyst.call("checking.classifier", Classifier)
    chunk, there = model.folder / "chunk.npz", f"{model.remote}/chunk.npz"
    where = {"output": classifier.output, "batch": classifier.batch, "are_scores": classifier.are_scores}
    with checking(side, spec, model.file, spec.providers, model.options) as probe:
        side.progress(f"{spec.name}: classifying the samples")
        while analyst.call("checking.write_chunk", int, file=str(chunk), with_reference=with_reference):
            side.workspace.put(chunk, there)
            analyst.call(
                "checking.add_classes", NoneType, tops=probe.call("predict", list[list[int]], feeds=there, **where)
            )
    return analyst.call("checking.accuracy", Accuracy)


def output_change(model: OnnxModel, head: Outputs, base: Outputs) -> OutputChange:
    reasons = [] if head.feed == base.feed else ["The sides have different inputs."]
    outputs: list[Output] = []
    with _noting(reasons, "They cannot be set against the base"):
        if not reasons:
            outputs = model.analyst.call(
                "checking.against_base", list[Output], file=str(head.file), base_file=str(base.file)
            )
    if not (compared := [output for output in outputs if not output.random]):
        return OutputChange(verdict="unknown", reason=[*reasons, "They are random by design."][0])
    lowest = min((output.sqnr for output in compared if output.sqnr is not None), default=None)
    errors = [output.largest_error for output in compared if output.largest_error is not None]
    problem = next((f'"{output.name}" {output.problem}.' for output in compared if output.problem), None)
    change = OutputChange(verdict="close" if any(errors) else "same", sqnr=lowest, reason=problem)
    change.largest_error = max(errors, default=None)
    if any(output.unequal for output in compared) or (lowest is not None and lowest < ROUNDING):
        change.verdict = "different"
    return change


def _is_worth_a_look(result: Benchmark, agreement: Agreement) -> bool:
    """Where a float model agrees to within rounding, no layer has anything to tell."""
    if agreement.sqnr is None or any(output.random for output in agreement.outputs):
        return False
    return agreement.sqnr < ROUNDING or any(
        layer.precision in _LOW_PRECISIONS and layer.macs for layer in result.layers
    )


def _add_divergence(model: OnnxModel, result: Benchmark, agreement: Agreement) -> None:
    if any(layer.origin == "untraced" and layer.provider != CPU for layer in result.layers) or model.compiled:
        raise DaisyError("the provider compiles its layers into one.")
    if 4 * sum(math.prod(shape) for layer in result.layers for shape in layer.output_shapes) > MOST_TENSOR_BYTES:
        raise DaisyError('its tensors take over 2 GB together. Try smaller "shapes".')
    errors, cured = _errors(model, model.options, "layers"), None
    for layer in result.layers:
        layer.sqnr, layer.own_sqnr = errors.get(layer.id, (None, None))
    integers = [x.own_sqnr for x in result.layers if x.macs and x.precision == "int8" and x.provider == CPU]
    has_room = result.settings.get("quantize.reduce_range") == "true" or _NO_SATURATION.items() <= model.options.items()
    if (
        can_saturate(model.side.workspace.hardware)
        and not has_room
        and any(x is not None and x < SUSPECT for x in integers)
    ):
        cured = _errors(model, model.options | _NO_SATURATION, "cured")
    agreement.divergence = find_divergence(result, agreement.sqnr or 0, cured)


def _errors(model: OnnxModel, options: dict[str, str], name: str) -> Errors:
    spec, workspace, there = model.spec, model.side.workspace, f"{model.remote}/{name}"
    graph, tensors = model.folder / "light.onnx", model.folder / "tensors.npz"
    with checking(model.side, spec, model.file, spec.providers, options) as probe:
        probe.call("save_graph", NoneType, folder=there)
        workspace.get(f"{there}/{graph.name}", graph)
        chosen = model.analyst.call("checking.choose_tensors", Tensors, graph=str(graph))
        if not chosen.wanted:
            raise DaisyError("the reference has none of its tensors' names.")
        probe.call(
            "dump",
            NoneType,
            folder=there,
            feeds=model.checked,
            feed=chosen.feed,
            tensors=chosen.wanted,
            more_outputs=chosen.more_outputs,
        )
    workspace.get(f"{there}/{tensors.name}", tensors)
    return model.analyst.call("checking.layer_errors", Errors, file=str(tensors))


@contextlib.contextmanager
def _noting(notes: list[str], what: str) -> Iterator[None]:
    """The times stand without it."""
    try:
        yield
    except (CancelledError, TimedOutError, UnreachableError):
        raise
    except DaisyError as error:
        notes.append(f"{what}: {one_line(without_output(str(error)), 500)}")
