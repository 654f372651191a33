"""Seeded inputs that are valid for the model: indices inside their table, masks that let everything through."""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from runner.errors import InputError
from runner.models.graph import Graph, Node
from runner.models.shapes import Declared

Array = NDArray[Any]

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
_FEW_VALUES = 8


def generate(entry: Declared, shape: list[int], graph: Graph) -> tuple[Array, str | None]:
    """An input's values, and a note if the choice may matter. The seed comes from the input's name in the head."""
    random = np.random.default_rng(zlib.crc32((entry.twin or entry).name.encode()))
    if entry.dtype == onnx.TensorProto.STRING:
        return np.full(shape, "daisy"), f'The text input "{entry.name}" was filled with one word.'
    dtype = numpy_type(entry)
    name = entry.name.lower()
    if dtype.kind == "b":
        value = "cache" not in name  # With an empty cache, a merged decoder must take its other branch.
        note = None if "mask" in name else f'The input "{entry.name}" was set to {str(value).lower()}.'
        return np.full(shape, value), note
    if "mask" in name and (dtype.kind != "f" or "att" in name):
        return np.ones(shape, dtype), None
    few = math.prod(shape) <= _FEW_VALUES  # Many values are data, and some size or other is computed from any data.
    if few or dtype.kind != "f":
        _refuse_steering(entry.name, graph, through_arithmetic=few and dtype.kind != "f")
    rows = min(_table_sizes(entry.name, graph), default=None)
    if "position" in name and dtype.kind != "f" and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (rows or max(shape[-1], 1)), shape).astype(dtype), None
    if rows is not None:
        most = rows if dtype.kind == "f" else min(rows, int(np.iinfo(dtype).max) + 1)
        return random.integers(0, max(most, 1), shape).astype(dtype), None
    if dtype.kind == "f":
        return np.asarray(random.random(shape, np.float32), dtype), None
    if dtype.itemsize == 1:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True), None
    filler = 0 if any(_is_index(*use) for use in _uses(entry.name, graph, False)) else 1
    note = f'The valid values of the integer input "{entry.name}" are not known, so it was filled with {filler}.'
    return np.full(shape, filler, dtype), note


def numpy_type(entry: Declared) -> np.dtype[Any]:
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(entry.dtype))
    if dtype.kind not in "biuf" or dtype.type.__module__ != "numpy":
        raise InputError(
            f'input "{entry.name}" is {dtype.name}, which cannot be fed from Python. '
            "Export the model with a float32 input and a Cast."
        )
    return dtype


def _uses(name: str, graph: Graph, through_arithmetic: bool) -> Iterator[tuple[Node, int]]:
    """The nodes that the input's values reach, each with the position at which they arrive."""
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


def _refuse_steering(name: str, graph: Graph, through_arithmetic: bool) -> None:
    for node, position in _uses(name, graph, through_arithmetic):
        if position in _STEERING.get(node.op, ()):
            raise InputError(
                f'the values of input "{name}" decide how much work the {node.op} node "{node.name}" does, '
                'so made-up ones would time something else. Give real values with "inputs" (or --inputs).'
            )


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
