"""Where an ONNX model goes wrong on its partition."""

import math
from types import NoneType

from runner.errors import DaisyError
from runner.measure.checks import noting
from runner.measure.divergence import Errors, find_divergence
from runner.measure.onnx_model import OnnxModel
from runner.measure.probe_link import checking
from runner.measure.quantization import can_saturate
from runner.models.exchange import Tensors
from runner.results.benchmark import Benchmark
from runner.results.correctness import ROUNDING, Agreement
from runner.results.model import CPU

MAX_TENSOR_BYTES = 2e9
SUSPECT = 30.0
"""An integer layer whose own SQNR is under this may be saturating."""
_NO_SATURATION = {"session.x64quantprecision": "1"}
_LOW_PRECISIONS = ("int8", "uint8", "float16", "bfloat16")


def add_layer_errors(model: OnnxModel, result: Benchmark) -> None:
    if result.agreement and _is_worth_a_look(result, result.agreement):
        model.side.progress(f"{result.name}: finding each layer's error")
        with noting(result.notes, "The error of each layer could not be found"):
            _add_divergence(model, result, result.agreement)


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
    if 4 * sum(math.prod(shape) for layer in result.layers for shape in layer.output_shapes) > MAX_TENSOR_BYTES:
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
