"""Operator families. Each has one colour everywhere, set in report.css under its key."""

import functools
import re

_FAMILIES = (
    ("attention", "Attention, recurrent", r"Attention|LSTM|GRU|RNN"),
    ("conv", "Convolution", r"Conv(?!ert)"),
    ("matmul", "Matrix product", r"MatMul|Gemm|Einsum|FullyConnected|Matmul"),
    ("convert", "Cast, quantize", r"^Cast|[Qq]uantize(Linear|r?$)"),
    ("norm", "Normalisation", r"Norm|LRN|Softmax"),
    ("pool", "Pooling, reduction", r"Pool|^Mean$|^Reduce|^Arg|TopK|Resize|Upsample"),
    (
        "elementwise",
        "Elementwise",
        r"[RE]e?lu|elu|Sigmoid|Logistic|Tanh|Swish|Mish|Soft|^(QLinear)?(Add|Sub|Mul|Div|Sum|Pow|Sqrt|Exp|Log|Erf|Neg|Abs|"
        r"Clip|Min|Max|Where|Equal|Less|Greater|Not|And|Or|Sin|Cos|Reciprocal|Floor|Ceil|Round)(OrEqual)?$",
    ),
    (
        "layout",
        "Layout, copy",
        r"Reorder|Transpose|Reshape|Concat|Split|Slice|Gather|Scatter|queeze|Flatten|Pad|Expand|Tile|Shape|"
        r"Memcpy|Identity|Depth",
    ),
)
NAMES = {key: name for key, name, _ in _FAMILIES} | {"other": "Other"}


@functools.cache
def of_op(op: str) -> str:
    """Return an operator's family. TFLite's names, such as CONV_2D, are also tried in the form Conv2D."""
    spellings = (op, op.title().replace("_", ""))
    return next((key for name in spellings for key, _, pattern in _FAMILIES if re.search(pattern, name)), "other")
