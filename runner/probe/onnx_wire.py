"""Writing bits of ONNX in protobuf's wire format, since a board has no onnx package."""

from typing import Any

VARINT, SIZED = 0, 2
ELEMENT_TYPES = (
    *("", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16", "float64"),
    *("uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2"),
    *("float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"),
)
"""Each type at its number in ONNX."""


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number: int, content: int | str | bytes) -> bytes:
    if isinstance(content, int):
        return varint(number << 3 | VARINT) + varint(content)
    content = content.encode() if isinstance(content, str) else content
    return varint(number << 3 | SIZED) + varint(len(content)) + content


def one_node_model(op: str, arrays: list[Any]) -> bytes:
    """Return a model without inputs, whose output is that of `op` on these arrays."""
    names = [str(at) for at in range(len(arrays))]
    node = b"".join(field(1, name) for name in names) + field(2, "y") + field(4, op)
    initializers = b"".join(field(5, _tensor(name, array)) for name, array in zip(names, arrays, strict=True))
    graph = field(1, node) + field(2, op) + initializers + field(12, field(1, "y"))
    return field(1, 7) + field(7, graph) + field(8, field(2, 13))  # IR version 7, opset 13.


def _tensor(name: str, array: Any) -> bytes:
    dims = b"".join(field(1, size) for size in array.shape)
    data = b"".join(field(6, text) for text in array.flat) if array.dtype == object else field(9, array.tobytes())
    return dims + field(2, ELEMENT_TYPES.index(array.dtype.name)) + field(8, name) + data
