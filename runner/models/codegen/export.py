"""What a generator is asked for, and what it tells of its code."""

import math
import re

from runner.results.record import Record

AIDGE, EMX = "aidge", "emx-onnx-cgen"


class Choices(Record, kw_only=True):
    generators: list[str]
    """In the order in which they are tried."""
    libs: list[str]
    heuristic: str
    layout: str


class Port(Record, kw_only=True):
    """An input or an output, as it lies in the board's memory."""

    dtype: str
    shape: list[int]
    """In the model's order."""
    channels_last: bool = False
    scale: float | None = None
    """What one step stands for, if the generator has made it an integer."""

    @property
    def size(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * (int(bits[0]) // 8 if bits else 1)


class Step(Record):
    """One call of the forward function."""

    kernel: str
    lib: str
    nodes: list[str]
    """Of the simplified model."""


class Export(Record, kw_only=True):
    generator: str
    version: str
    inputs: list[Port]
    outputs: list[Port]
    steps: list[Step]
