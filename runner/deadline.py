"""The time limit and the cancel request that every wait looks at."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from runner.errors import CancelledError, TimedOutError

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Deadline:
    seconds: float
    message: str
    cancelled: Callable[[], bool] = lambda: False
    outer: "Deadline | None" = None
    started: float = field(default_factory=time.monotonic)

    @property
    def remaining(self) -> float:
        own = self.started + self.seconds - time.monotonic()
        return min(own, self.outer.remaining) if self.outer else own

    def check(self) -> None:
        """Raise if the work must stop."""
        if self.outer:
            self.outer.check()
        if self.cancelled():
            raise CancelledError("Cancelled on request.")
        if self.remaining <= 0:
            raise TimedOutError(self.message)
