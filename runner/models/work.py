"""A model's work, memory and weights, whatever its format."""

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from runner.errors import listed
from runner.models.protocol import Note
from runner.results.model import Layer, Model

EDGE_BYTES = 16_384
UNTRACED_NOTE_SHARE = 0.01
SMALL_CONSTANT = 64  # Elements. Larger constants are weights, and their values are never looked at.


class Typed(NamedTuple):
    """A tensor's shape and element type, such as "float32" or "int4". A plain "float" has 32 bits."""

    dtype: str
    shape: list[int]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        digits = "".join(char if char.isdigit() else " " for char in self.dtype).split()
        bits = int(digits[0]) if digits else {"double": 64, "bool": 8, "string": 8}.get(self.dtype, 32)
        return -(-self.elements * bits // 8)


@dataclass
class Step:
    """The activations that one kernel reads and writes, each with its bytes."""

    reads: dict[Hashable, int]
    writes: dict[Hashable, int]
    is_view: bool = False
    """Whether its first output shares the memory of its first input, as a Reshape's does."""
    body: object = None
    """The loop or branch that it runs in."""


def live_bytes(steps: list[Step], outputs: Container[Hashable]) -> list[int]:
    """Return the bytes of the activations that exist at each step.

    A tensor lives from the step that writes it (an input: from the start) to the last that reads it (an output: to
    the end). Only a view reuses memory.
    """
    written_in = {name: step.body for step in steps for name in step.writes}
    last_in = {step.body: at for at, step in enumerate(steps)} | {None: len(steps) - 1}
    storage: dict[Hashable, Hashable] = {}
    first: dict[Hashable, tuple[int, int]] = {}
    last: dict[Hashable, int] = defaultdict(int)
    for at, step in enumerate(steps):
        read = [storage.get(name, name) for name in step.reads]
        for name, size in zip(read, step.reads.values(), strict=True):
            if name not in written_in:
                first.setdefault(name, (at if step.body else 0, size))
            # What a loop's body reads from outside, it needs again in the next iteration.
            last[name] = max(last[name], at if written_in.get(name) is step.body else last_in[step.body])
        for position, (name, size) in enumerate(step.writes.items()):
            if step.is_view and position == 0:
                storage[name] = read[0] if read else name
            else:
                first[name] = at, size
            kept = storage.get(name, name)
            last[kept] = max(last[kept], last_in[step.body] if name in outputs else at)
    changes = [0] * (len(steps) + 1)
    for name, (start, size) in first.items():
        changes[start] += size
        changes[last[name] + 1] -= size
    return list(itertools.accumulate(changes[:-1]))


def add_totals(model: Model, layers: list[Layer]) -> None:
    model.uncounted = sorted({layer.op for layer in layers if layer.macs is None})
    macs = sum(layer.macs or 0 for layer in layers)
    if macs or not model.uncounted:
        model.macs, model.operations = macs, sum(layer.operations or 0 for layer in layers)
    model.activation_bytes = max((layer.live_bytes for layer in layers if layer.live_bytes is not None), default=None)


def coverage_notes(layers: list[Layer]) -> list[Note]:
    """Say how much of the time has no source nodes, and which work is not counted."""
    notes = []
    total = sum(layer.time for layer in layers)
    untraced = sum(layer.time for layer in layers if layer.origin == "untraced")
    if untraced > UNTRACED_NOTE_SHARE * total:
        text = f"{untraced / total:.0%} of the layers' time could not be traced to nodes of the model."
        notes.append(Note("untraced", text))
    if ops := sorted({layer.op for layer in layers if layer.macs is None and layer.origin != "untraced"}):
        text = f"Not counted, for want of a formula: {listed(ops)}. Totals of work are lower bounds."
        notes.append(Note("uncounted", text))
    elif any(layer.macs is None for layer in layers):
        notes.append(
            Note("untraced", "The work of untraced layers is not counted, so totals of work are lower bounds.")
        )
    return notes


def is_weight(dtype: str, elements: int) -> bool:
    """Return whether a constant is a weight. Single numbers, shapes, axes and masks are a part of the graph instead."""
    if dtype in ("bool", "int64", "string", "object"):
        return False
    return elements > (SMALL_CONSTANT if dtype == "int32" else 1)


def digest(values: Any) -> str:
    """Hash a weight. The hashes tell a retrained model from one whose graph was only rebuilt."""
    return hashlib.sha256(values).hexdigest()


def fingerprint(start: Any, end: Any, length: int) -> str:
    """Identify a weight by its length and its first and last `EDGE_BYTES`, which is quick for any size."""
    return hashlib.sha256(b"".join((start, end, b"%d" % length))).hexdigest()[:12]
