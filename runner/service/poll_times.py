"""When each repository is polled next."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

MIN_GAP_SECONDS = 0.5
MIN_GAP_WHILE_TIMING_SECONDS = 3.0
FOLLOW_UP_SECONDS = (2.0, 5.0, 15.0)
"""A forge may send its webhook before its refs and its API show the change."""


@dataclass
class _Times:
    started: float = -float("inf")
    asked: bool = False
    follow_ups: list[float] = field(default_factory=list)


class PollTimes:
    def __init__(self, interval: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval, self._clock = interval, clock
        self._times: dict[str, _Times] = {}
        self._lock = threading.Lock()

    def ask(self, name: str) -> None:
        """However often this is called, the next poll answers it."""
        with self._lock:
            self._of(name).asked = True

    def is_asked(self, name: str) -> bool:
        return self._of(name).asked

    def wait(self, name: str, *, timing: bool = False) -> float:
        """Seconds until it is due."""
        times = self._of(name)
        gap = min([self._interval, *times.follow_ups[:1]])
        if times.asked:
            gap = min(gap, MIN_GAP_SECONDS)
        if timing:
            gap = max(gap, MIN_GAP_WHILE_TIMING_SECONDS)
        return times.started + gap - self._clock()

    def start(self, name: str) -> None:
        with self._lock:
            times = self._of(name)
            follow_ups = list(FOLLOW_UP_SECONDS) if times.asked else times.follow_ups[1:]
            self._times[name] = _Times(self._clock(), False, follow_ups)

    def _of(self, name: str) -> _Times:
        return self._times.setdefault(name, _Times())
