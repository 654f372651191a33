"""From the pairs of samples in one round to that round's figure."""

import math
import statistics
from collections.abc import Sequence
from typing import Protocol

PREEMPTED = 1.05
LEAST_CLEAN_SHARE = 0.25


class Timed(Protocol):
    @property
    def seconds(self) -> float: ...

    @property
    def cpu_seconds(self) -> float: ...


def raw_figure(base: Sequence[Timed], head: Sequence[Timed]) -> float:
    """The median log ratio of the wall times; NaN if a clock read zero."""
    return _median_log_ratio([(b.seconds, h.seconds) for b, h in zip(base, head, strict=True)])


def clean_figure(base: Sequence[Timed], head: Sequence[Timed]) -> float:
    """For work on one thread that never waits, where wall time beyond CPU time was another process's."""
    pairs = list(zip(base, head, strict=True))
    clean = [pair for pair in pairs if all(each.seconds <= PREEMPTED * each.cpu_seconds for each in pair)]
    if len(clean) >= LEAST_CLEAN_SHARE * len(pairs):
        return _median_log_ratio([(b.seconds, h.seconds) for b, h in clean])
    by_cpu = _median_log_ratio([(b.cpu_seconds, h.cpu_seconds) for b, h in pairs])
    return by_cpu if math.isfinite(by_cpu) else raw_figure(base, head)


def _median_log_ratio(pairs: list[tuple[float, float]]) -> float:
    if not all(base > 0 and head > 0 for base, head in pairs):
        return math.nan
    return statistics.median(math.log(head / base) for base, head in pairs)
