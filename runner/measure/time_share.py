"""A benchmark's place among the variants that take turns with it."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TypeVar

from runner.deadline import Stopwatch

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work that gives way after each round, and ends with a result."""


@dataclass
class TimeShare:
    share: float = 1.0
    """Its part of the time that passes."""
    is_wanted: Callable[[], bool] = lambda: False
    """Whether a ratio to a sibling needs more rounds."""
    figures: Callable[[], list[float]] = list
    """Those of its rounds so far."""
    wall: Callable[[], float] = time.monotonic
    _watches: list[Stopwatch] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.clock = self.watch(self.wall).read

    def watch(self, clock: Callable[[], float]) -> Stopwatch:
        """One that stands in the siblings' turns."""
        self._watches.append(Stopwatch(clock))
        return self._watches[-1]

    def give_way(self) -> Steps[None]:
        for watch in self._watches:
            watch.stop()
        yield
        for watch in self._watches:
            watch.start()
