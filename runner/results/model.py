"""A model and its layers."""

from typing import Literal

from runner.results.record import Record

Shape = list[int]


class StoredFile(Record):
    path: str
    sha256: str
    size: int


class Tensor(Record):
    name: str
    dtype: str
    shape: Shape


class SourceNode(Record, kw_only=True):
    """A node of the user's model."""

    id: str
    op: str
    removed: Literal["constant", "no-op", "duplicate", "unused"] | None = None
    """Why no kernel covers it, if none does."""


class Model(Record, kw_only=True):
    path: str
    files: list[StoredFile]
    """The model as given, then its side files."""
    opset: int | None
    inputs: list[Tensor]
    nodes: list[SourceNode]
    macs: int | None = None
    parameters: int | None = None


class Layer(Record, kw_only=True):
    """One executed kernel, with the source nodes it covers."""

    id: str
    op: str
    nodes: list[str]
    origin: Literal["source", "inserted", "untraced"]
    kernel: str
    """The runtime's own name for it."""
    provider: str
    input_shapes: list[Shape]
    output_shapes: list[Shape]
    seconds: float
    """Median self time per inference, over all its calls."""
    spread: tuple[float, float]
    """The lower and upper quartile of that time."""
    calls: int
    macs: int | None = None
    cycles: int | None = None
    instructions: int | None = None
