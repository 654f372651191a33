"""The seam between statistics and the things that are timed."""

from typing import Annotated, Protocol

import msgspec

from runner.results.record import Record

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Sample(Record):
    seconds: Seconds
    cpu_seconds: Seconds | None
    parts: list[Seconds] = []
    """In manual mode, the measurements that `seconds` is the median of."""


class Reading(Record):
    """A figure that exists once a round, such as peak memory."""

    unit: str
    value: float
    source: str | None = None
    estimated: bool = False
    repeats: bool = False


class Metered(Record):
    """What the probe's counters and sensors gave."""

    readings: dict[str, Reading] = {}
    unavailable: dict[str, str] = {}


class Sampler(Protocol):
    """One round of one side."""

    steady: bool
    """It computes on one thread of the CPU and never waits, so wall time beyond its CPU time is not its own."""

    def settle(self, core: int | None) -> int | None:
        """Only in a pair: wait until its process has started. If steady, stay on `core`, or for None on the
        present one, and return that."""

    def warm_up(self) -> None: ...

    def sample(self) -> Sample: ...

    def finish(self) -> dict[str, Reading]:
        """After the last sample: what else the round measured."""

    def close(self) -> None:
        """Always called, also after a failure."""
