"""Changing a saved graph. A board has no onnx package, so this works on protobuf's wire format."""

import mmap
import os
from collections.abc import Iterator

from ...probe.onnx_wire import SIZED, VARINT, field

LARGE_BYTES = 65_536
_GRAPH, _INITIALIZER, _OUTPUT, _NAME = 7, 5, 12, 1
_FIXED_BYTES = {1: 8, 5: 4}


def drop_weights(path: str) -> None:
    """Remove the weights from a saved graph. ONNX Runtime 1.15 cannot omit them, so each round would fetch them."""
    if os.path.getsize(path) <= LARGE_BYTES:
        return
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as model:
        light = b"".join(_lightened(model, 0, len(model), (_GRAPH, _INITIALIZER)))
    with open(path, "wb") as rewritten:
        rewritten.write(light)


def add_outputs(path: str, names: list[str]) -> None:
    """Add outputs to a saved graph. Protobuf merges consecutive messages, so appending them is enough."""
    with open(path, "ab") as file:
        file.write(field(_GRAPH, b"".join(field(_OUTPUT, field(_NAME, name)) for name in names)))


def _lightened(data: mmap.mmap, at: int, end: int, way: tuple[int, ...]) -> Iterator[bytes]:
    """Yield a message's fields. In the nested messages that the field numbers `way` lead to, drop the large ones."""
    while at < end:
        start, (tag, at) = at, _read_varint(data, at)
        size = _FIXED_BYTES.get(tag & 7, 0)
        if tag & 7 in (VARINT, SIZED):
            value, at = _read_varint(data, at)
            size = value if tag & 7 == SIZED else 0
        if size <= LARGE_BYTES or (way and tag >> 3 != way[0]):
            yield data[start : at + size]
        elif way:
            inner = b"".join(_lightened(data, at, at + size, way[1:]))
            yield field(tag >> 3, inner)
        at += size


def _read_varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at
