"""The shapes of source tensors that can be known without running the model, and its parameters."""

import contextlib
import math
from collections.abc import Iterable, Iterator

import onnx

from runner.models.onnx.graph import Graph, Node
from runner.models.onnx.loader import all_graphs
from runner.models.onnx.rewriting import fix_input_shapes
from runner.models.work import SMALL_CONSTANT, Typed
from runner.results.model import Tensor

_TYPES = onnx.TensorProto
_NOT_LEARNED = (_TYPES.INT64, _TYPES.BOOL, _TYPES.STRING)
# The inputs that may be weights, for operators whose other constants are scales, zero points or settings.
_WEIGHT_INPUTS = {
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "Resize", "Upsample", "Pad", "Clip", "Pow"), (0,)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (0, 1)),
    **dict.fromkeys(("QLinearMatMul", "QLinearAdd", "QLinearMul"), (0, 3)),
    "QLinearConv": (3, 8),
    "QGemm": (3, 6),
    "DynamicQuantizeMatMul": (1, 4),
    "MatMulIntegerToFloat": (1, 6),
    "MatMulNBits": (1, 5),
    "QAttention": (1, 2),
    "DynamicQuantizeLSTM": (1, 2, 3),
}


def type_name(dtype: int) -> str:
    return _TYPES.DataType.Name(dtype).lower() if dtype in _TYPES.DataType.values() else "undefined"


def infer_shapes(model: onnx.ModelProto, source: Graph, inputs: list[Tensor]) -> dict[str, Typed]:
    """Return the shapes that can be inferred. This strips the weights from `model`, since inference copies it twice."""
    fix_input_shapes(model.graph, inputs)
    for graph in all_graphs(model.graph):
        del graph.value_info[:]  # What an exporter left there may be for other input shapes.
        for tensor in (*graph.initializer, *(a.t for node in graph.node for a in node.attribute if a.HasField("t"))):
            if math.prod(tensor.dims) > SMALL_CONSTANT:
                tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
    for entry in model.graph.output:
        if entry.type.HasField("tensor_type"):
            entry.type.tensor_type.ClearField("shape")
    with contextlib.suppress(Exception):  # Shapes from the profile serve where these are missing.
        model = onnx.shape_inference.infer_shapes(model)
    known = {
        name: Typed(type_name(constant.dtype), list(constant.shape)) for name, constant in source.constants.items()
    }
    for graph in all_graphs(model.graph):
        for entry in (*graph.input, *graph.value_info, *graph.output):
            declared = entry.type.tensor_type
            if declared.HasField("shape") and all(dim.HasField("dim_value") for dim in declared.shape.dim):
                known.setdefault(
                    entry.name, Typed(type_name(declared.elem_type), [d.dim_value for d in declared.shape.dim])
                )
    return known


class Weights:
    """Counts each weight once, for the first nodes that claim it."""

    def __init__(self, source: Graph, shapes: dict[str, Typed]) -> None:
        self._source = source
        self._shapes = shapes
        self._seen: set[str] = set()
        self.parameters = self.bytes = 0

    def claim(self, nodes: Iterable[Node]) -> int:
        before = self.parameters
        for node in nodes:
            for weight in self._new_weights(node):
                packed = node.op == "MatMulNBits" and weight.dtype == "uint8"
                self.parameters += node.attributes["K"] * node.attributes["N"] if packed else weight.elements
                self.bytes += weight.bytes
        return self.parameters - before

    def _new_weights(self, node: Node) -> Iterator[Typed]:
        feeders = [self._source.producer.get(name) for name in node.inputs]
        scales = node.op == "Mul" and any(feeder and feeder.op == "DynamicQuantizeLinear" for feeder in feeders)
        pending = [] if scales else [node]
        while pending:
            node = pending.pop()
            for position, name in enumerate(node.inputs):
                if name in self._seen or name not in self._source.static:
                    continue
                if position not in _WEIGHT_INPUTS.get(node.op, (position,)):
                    continue
                self._seen.add(name)
                producer, typed = self._source.producer.get(name), self._shapes.get(name)
                # The models in the onnx wheel make their weights with ConstantOfShape.
                filled = producer and producer.op == "ConstantOfShape" and producer.inputs[0] in self._source.constants
                if producer and not filled:
                    pending += [] if producer.op in ("Shape", "Size") else [producer]
                elif typed and typed.shape and typed.dtype not in map(type_name, _NOT_LEARNED):
                    yield typed
