"""Multiply-accumulates of convolutions, matrix products and their relatives, without bias.

docs/method/work.md gives the same formulas in words.
"""

import math
import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4, "DynamicQuantizeLSTM": 4}


@dataclass(frozen=True)
class Shapes:
    """One call of a kernel. Inputs and outputs go by their position in the operator; absent ones are missing."""

    op: str
    attributes: Mapping[str, Any]
    inputs: Mapping[int, list[int]]
    outputs: Mapping[int, list[int]]


def weight_position(op: str) -> int:
    return 3 if op.startswith("QLinear") else 1


def _conv(call: Shapes) -> int:
    """Every weight is used once for each position of the output; in a transposed convolution, of the input."""
    image = call.inputs[0] if "Transpose" in call.op else call.outputs[0]
    channels_last = call.op.startswith("Nhwc") or call.attributes.get("channels_last")
    positions = image[0] * math.prod(image[1:-1] if channels_last else image[2:])
    return positions * math.prod(call.inputs[weight_position(call.op)])


def _matrix_product(call: Shapes) -> int:
    left = call.inputs[0]
    axis = -1
    if call.attributes.get("transA") and len(left) > 1:
        axis = 0 if call.attributes.get("transBatchA") else -2
    return math.prod(call.outputs[0]) * left[axis]


def _einsum(call: Shapes) -> int:
    """Operands are contracted in pairs from the left; an index that only one of a pair has is summed out first."""
    left, arrow, result = call.attributes["equation"].replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    terms = []
    for position, term in enumerate(left.split(",")):
        shape = call.inputs[position]
        labels = term.replace("...", string.digits[: len(shape) - len(term) + 3][::-1])
        terms.append(set(labels))
        for label, size in zip(labels, shape, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
    once = {label for label in left if left.count(label) == 1}
    kept = (set(result) if arrow else once) | (set(string.digits) if "..." in result or not arrow else set())
    total, current = 0, terms[0]
    for index, labels_here in enumerate(terms[1:], start=1):
        later = kept.union(*terms[index + 1 :])
        involved = (current & labels_here) | ((current | labels_here) & later)
        total += math.prod(sizes[label] for label in involved)
        current = involved & later
    return total


def _recurrent(call: Shapes) -> int:
    first, second, features = call.inputs[0]
    hidden: int = call.attributes.get("hidden_size") or call.inputs[2][-1]
    directions = 2 if call.attributes.get("direction") == "bidirectional" else 1
    return first * second * directions * _GATES[call.op] * hidden * (features + hidden)


def _attention(call: Shapes) -> int:
    """Scores take one MAC for each element of the queries and each key, and mixing one for each of the output."""
    query, key, output = call.inputs[0], call.inputs.get(1), math.prod(call.outputs[0])
    if call.outputs.get(1):  # The keys of the cache and of this step together.
        keys = call.outputs[1][-2]
    else:
        past = call.inputs.get(4 if call.op == "Attention" else 6 if call.op == "MultiHeadAttention" else 3)
        keys = (query[1] if not key else key[2] if len(key) == 4 else key[1]) + (past[2] if past else 0)
    return keys * ((math.prod(query) if key else output) + output)


def _attention_with_projection(call: Shapes) -> int:
    (batch, length, features), (_, projected) = call.inputs[0], call.inputs[1]
    query, _, value = call.attributes.get("qkv_hidden_sizes") or (projected // 3,) * 3
    keys = call.outputs[1][-2] if call.outputs.get(1) else length
    return int(batch * length * (features * projected + keys * (query + value)))


def _either_attention(call: Shapes) -> int:
    """ONNX and Microsoft each have an operator of this name; only Microsoft's takes a matrix of weights."""
    return _attention_with_projection(call) if len(call.inputs[1]) == 2 else _attention(call)


CONVOLUTIONS = (
    *("Conv", "FusedConv", "NhwcConv", "NhwcFusedConv", "ConvInteger", "QLinearConv", "DeformConv"),
    *("ConvTranspose", "ConvTransposeWithDynamicPads", "QLinearConvTranspose"),
)
_MATRIX_PRODUCTS = (
    *("MatMul", "FusedMatMul", "TransposeMatMul", "FusedMatMulActivation", "MatMulInteger", "MatMulInteger16"),
    *("QLinearMatMul", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "MatMulNBits", "MatMulBnb4"),
    *("Gemm", "FusedGemm", "QGemm", "GemmFastGelu", "GemmFloat8"),
)
FORMULAS: dict[str, Callable[[Shapes], int]] = {
    **dict.fromkeys(CONVOLUTIONS, _conv),
    **dict.fromkeys(_MATRIX_PRODUCTS, _matrix_product),
    **dict.fromkeys(_GATES, _recurrent),
    "Einsum": _einsum,
    "Attention": _either_attention,
    "QAttention": _attention_with_projection,
    "MultiHeadAttention": _attention,
    "GroupQueryAttention": _attention,
}
