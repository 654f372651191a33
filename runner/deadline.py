"""The time limit and the cancel request that every wait looks at."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from runner.errors import CancelledError, TimedOutError

POLL_SECONDS = 0.25


class Stopwatch:
    """The time that counts against one side. It stands while the other side works."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._before = clock, 0.0
        self._since: float | None = clock()

    def read(self) -> float:
        return self._before if self._since is None else self._before + self._clock() - self._since

    def stop(self) -> None:
        self._before, self._since = self.read(), None

    def start(self) -> None:
        self._before, self._since = self.read(), self._clock()


@dataclass(frozen=True)
class Deadline:
    seconds: float
    message: str
    cancelled: Callable[[], bool] = lambda: False
    outer: "Deadline | None" = None
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def within(self, seconds: float, message: str) -> "Deadline":
        """A shorter limit that starts now."""
        return Deadline(self.stopwatch.read() + seconds, message, outer=self, stopwatch=self.stopwatch)

    @property
    def remaining(self) -> float:
        own = self.seconds - self.stopwatch.read()
        return min(own, self.outer.remaining) if self.outer else own

    def check(self) -> None:
        """Raise if the work must stop."""
        if self.outer:
            self.outer.check()
        if self.cancelled():
            raise CancelledError("Cancelled on request.")
        if self.remaining <= 0:
            raise TimedOutError(self.message)
