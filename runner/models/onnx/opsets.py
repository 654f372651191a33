"""Upgrading a model whose opset is older than ONNX Runtime supports."""

import onnx

from runner.errors import InputError
from runner.models.onnx.loader import all_graphs, default_opset
from runner.models.onnx.rewriting import name_nodes

MIN_OPSET = 7  # ONNX Runtime has no kernels for older ones.
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less", "PRelu")
_OLD_ATTRIBUTES = ("broadcast", "axis", "consumed_inputs")
_SET_ASIDE = "daisy.broadcasting"


def upgrade_opset(model: onnx.ModelProto, shown_as: str) -> list[str]:
    opset = default_opset(model)
    if opset is None or opset >= MIN_OPSET:
        return []
    try:
        model.CopyFrom(_upgraded(model))
    except Exception as error:
        raise InputError(
            f"{shown_as} has opset {opset}, older than ONNX Runtime supports, and could not be upgraded "
            f"({str(error)[-300:]}). Export it again with opset {MIN_OPSET} or later."
        ) from None
    name_nodes(model)
    return [f"Opset {opset} is older than ONNX Runtime supports; a copy upgraded to opset {MIN_OPSET} was measured."]


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Upgrade the nodes that broadcast ourselves. ONNX's converter refuses most, and all with a free dimension."""
    axes: dict[str, int] = {}
    for node in (node for node in _nodes(model) if node.op_type in (*_BROADCASTING, "Gemm") and not node.domain):
        old = {each.name: each.i for each in node.attribute if each.name in _OLD_ATTRIBUTES}
        if node.op_type == "PRelu" or (old.get("broadcast") and "axis" in old):
            axes[node.output[0]] = old.get("axis", 1)  # A PRelu had a slope for each channel.
        kept = [each for each in node.attribute if each.name not in old]
        del node.attribute[:]
        node.attribute.extend(kept)
        node.domain = _SET_ASIDE
    model.opset_import.add(domain=_SET_ASIDE, version=1)
    model = onnx.version_converter.convert_version(model, MIN_OPSET)
    model.opset_import.remove(next(entry for entry in model.opset_import if entry.domain == _SET_ASIDE))
    for node in (node for node in _nodes(model) if node.domain == _SET_ASIDE):
        node.domain = ""
    shapes = _shapes(model) if axes else {}
    for graph in list(all_graphs(model.graph)):
        for at, node in reversed(list(enumerate(graph.node))):
            if node.output and node.output[0] in axes and (added := _aligned(node, axes[node.output[0]], shapes)):
                graph.node.insert(at, added)
    return model


def _aligned(node: onnx.NodeProto, axis: int, shapes: dict[str, list[int]]) -> onnx.NodeProto | None:
    """Return the Unsqueeze that makes a node's second input start at `axis` of its first, if it needs one."""
    data, other = (shapes.get(name) for name in node.input)
    if node.op_type == "PRelu" and not (data and other and data[1:2] in ([0], other[:1])):
        return None  # Its slopes are not one for each channel, or the model has given them their axes itself.
    if data is None or other is None:
        raise ValueError(f'the ranks of the inputs of node "{node.name}" are not known')
    first, second = len(data), len(other)
    missing = first - (axis + first if axis < 0 else axis) - second
    if missing <= 0 or not second:
        return None
    name, axes = f"{node.name}/broadcast", list(range(second, second + missing))
    added = onnx.helper.make_node("Unsqueeze", [node.input[1]], [name], name, axes=axes)
    node.input[1] = name
    return added


def _shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """Infer each tensor's shape, with 0 for a free size. A node that broadcasts keeps its first input's shape."""
    (copy := onnx.ModelProto()).CopyFrom(model)
    for node in (node for node in _nodes(copy) if node.op_type in _BROADCASTING):
        compares = node.op_type in ("Equal", "Greater", "Less")
        node.op_type = "Cast" if compares else "Identity"
        node.attribute.extend([onnx.helper.make_attribute("to", onnx.TensorProto.BOOL)] if compares else [])
        del node.input[1:]
    shapes = {}
    for graph in all_graphs(onnx.shape_inference.infer_shapes(copy).graph):
        for entry in (*graph.input, *graph.value_info, *graph.output):
            if entry.type.tensor_type.HasField("shape"):
                shapes[entry.name] = [dim.dim_value for dim in entry.type.tensor_type.shape.dim]
        shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    return shapes


def _nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in all_graphs(model.graph) for node in graph.node]
