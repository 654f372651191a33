"""Timing inferences, whichever runtime does them."""

import math
import os
import time
from typing import Any

from .machine import loaded_code, stay_on
from .meters import Meters
from .protocol import RefusalError

WARM_UP_SECONDS = 0.025
# A sample is a burst of inferences at least this long. Between samples the probe waits for the runner, and a
# model of a few microseconds would otherwise always be timed with cold caches.
BURST_SECONDS = 0.004
# Meanwhile the other side of a comparison has had the caches, which costs a 5 ms model 7%. So an untimed
# inference comes first, unless the model is so slow that refilling them is no share of its time.
REWARM_BELOW_SECONDS = 0.1


class Session:
    def __init__(self) -> None:
        self._runs = 0
        self._timed: list[int] = []

    def fingerprint(self, options: dict[str, str]) -> str | None:
        """Of the runtime, once it has loaded the model. None if an option names a file, which may hold anything."""
        return None if any(os.path.exists(value) for value in options.values()) else loaded_code()

    def settle(self, pin: bool, core: int | None) -> int | None:
        return stay_on(core) if pin else None

    def meter(self, metrics: list[str], power_sensor: str | None) -> None:
        """Before the runtime starts its threads."""
        self._meters = Meters(metrics, power_sensor)
        self._meters.attach(0)

    def metered(self) -> dict[str, Any]:
        return self._meters.over_loop(self._run)

    def marked_runs(self, count: int) -> None:
        """For valgrind, which is told to write its counts at each call of getppid."""
        for index in range(-2, count):
            if index >= 0:
                os.getppid()
            self._run()
        os.getppid()

    def warm_up(self, runs: int | None) -> None:
        self._first_seconds = self._first_run()
        times, until = [self._first_seconds], time.perf_counter() + WARM_UP_SECONDS
        # The second inference still allocates: it is the first to use the planned memory pattern.
        while self._runs <= runs if runs is not None else self._runs < 2 or time.perf_counter() < until:
            times.append(self._run())
        # Not the last one: if that was interrupted, the bursts would be short and their inferences cold.
        usual = sorted(times)[(len(times) - 1) // 2]
        self._burst = math.ceil(BURST_SECONDS / max(usual, 1e-6))
        self._rewarm = usual < REWARM_BELOW_SECONDS

    def sample(self) -> dict[str, float]:
        if self._rewarm:
            self._run()
        self._timed += range(self._runs, self._runs + self._burst)
        cpu_started = time.process_time()
        times = [self._run() for _ in range(self._burst)]
        cpu_seconds = (time.process_time() - cpu_started) / self._burst
        times.sort()
        return {
            "seconds": (times[len(times) // 2] + times[~(len(times) // 2)]) / 2,
            "cpu_seconds": cpu_seconds,
        }

    def _first_run(self) -> float:
        try:
            return self._run()
        except Exception as error:
            message = (
                f'the first inference failed: {error}\nCheck that "shapes" agree, and that "inputs" has valid values.'
            )
            raise RefusalError(message, bad_input=True) from None

    def _run(self) -> float:
        """One inference, counted in `_runs`. Returns its seconds."""
        raise NotImplementedError
