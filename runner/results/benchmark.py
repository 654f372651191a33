"""The result of one benchmark."""

from typing import Literal

from runner.results.model import Layer, Model
from runner.results.record import Record, Status


class Latency(Record, kw_only=True):
    median: float
    samples: list[float]
    """One figure a round: the median of that round's raw samples."""
    spread: tuple[float, float] | None
    """The lower and upper quartile of `samples`; None with one round."""
    raw: list[list[float]]


class Metric(Record):
    unit: str
    median: float
    samples: list[float]


class Benchmark(Record, kw_only=True):
    name: str
    kind: Literal["model", "command"]
    status: Status
    error: str | None = None
    bad_input: bool = False
    """Whether `error` is about what the user gave, rather than about running it."""
    notes: list[str] = []
    command: str | None = None
    threads: int | None = None
    tags: dict[str, str] = {}
    versions: dict[str, str] = {}
    latency: Latency | None = None
    metrics: dict[str, Metric] = {}
    model: Model | None = None
    layers: list[Layer] = []
    """In execution order."""
    accuracy: None = None
    comparison: None = None
