"""An ONNX model's inputs, and what its graph does with their values."""

from collections.abc import Iterator

import onnx

from runner.errors import InputError
from runner.models.data.shapes import Declared, Uses
from runner.models.onnx.graph import Graph, Node

_SAME_VALUES = (
    *("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"),
    *("Expand", "Tile", "Gather", "Pad", "Clip", "Abs", "DequantizeLinear"),
)
_MIXING = ("Concat", "Where", "Min", "Max")
# For each operator, the inputs whose values decide how much work is done.
_STEERING = {
    "Reshape": (1,),
    "Expand": (1,),
    "Tile": (1,),
    "ConstantOfShape": (0,),
    "Range": (0, 1, 2),
    "Loop": (0,),
    "TopK": (1,),
    "Resize": (2, 3),
    "Upsample": (1,),
    "Slice": (1, 2, 3, 4),
    "Pad": (1,),
    "Split": (1,),
    "OneHot": (1,),
    "LSTM": (4,),
    "GRU": (4,),
    "RNN": (4,),
}


def declared_inputs(proto: onnx.GraphProto, graph: Graph) -> list[Declared]:
    """Return the inputs that must be fed. Older exporters list the weights among them too."""
    weights = {tensor.name for tensor in proto.initializer}
    inputs = []
    for entry in proto.input:
        if entry.name in weights or entry.type.HasField("optional_type"):
            continue
        if not entry.type.HasField("tensor_type"):
            raise InputError(f'input "{entry.name}" is not a tensor. Export the model with tensor inputs.')
        tensor = entry.type.tensor_type
        dims = [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "string")
        uses = Uses(
            rows=min(_table_sizes(entry.name, graph), default=None),
            is_index=any(_is_index(*use) for use in _uses(entry.name, graph, False)),
            steers=_steered(entry.name, graph, False),
            steers_indirectly=_steered(entry.name, graph, "float" not in dtype),
        )
        inputs.append(Declared(entry.name, dtype, dims if tensor.HasField("shape") else None, uses))
    return inputs


def _uses(name: str, graph: Graph, through_arithmetic: bool) -> Iterator[tuple[Node, int]]:
    """Yield the nodes that an input's values reach, each with the position at which they arrive."""
    seen, pending = {name}, [name]
    while pending:
        tensor = pending.pop()
        for node in graph.consumers.get(tensor, ()):
            position = node.inputs.index(tensor)
            yield node, position
            passes = node.op in _MIXING or (node.op in _SAME_VALUES and position == 0)
            if passes or (through_arithmetic and node.op not in ("Shape", "Size") and not _is_index(node, position)):
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)


def _is_index(node: Node, position: int) -> bool:
    return position == 1 and node.op.startswith(("Gather", "Scatter"))


def _steered(name: str, graph: Graph, through_arithmetic: bool) -> str | None:
    nodes = (node for node, at in _uses(name, graph, through_arithmetic) if at in _STEERING.get(node.op, ()))
    return next((f'the {node.op} node "{node.name}"' for node in nodes), None)


def _table_sizes(name: str, graph: Graph) -> Iterator[int]:
    for node, position in _uses(name, graph, False):
        table, axis = None, 0
        if _is_index(node, position) and node.op in ("Gather", "GatherElements", "GatherBlockQuantized"):
            table, axis = node.inputs[0], node.attributes.get("axis", node.attributes.get("gather_axis", 0))
        elif node.op.endswith("EmbedLayerNormalization") and position < 2:
            table = node.inputs[2 if position == 0 else 4]
        elif node.op == "OneHot" and position == 0 and (depth := graph.constants.get(node.inputs[1])) and depth.values:
            yield int(depth.values[0])
        while table in graph.producer and graph.producer[table].op in ("DequantizeLinear", "Cast", "Identity"):
            table = graph.producer[table].inputs[0]
        if table in graph.constants:
            yield graph.constants[table].shape[axis]
