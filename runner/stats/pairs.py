"""From the pairs of samples in one round to that round's figure."""

import itertools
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
    return statistics.median(_log_ratios([(b.seconds, h.seconds) for b, h in zip(base, head, strict=True)]))


def clean_figure(base: Sequence[Timed], head: Sequence[Timed]) -> float:
    """For work on one thread that never waits, where wall time beyond CPU time was another process's."""
    pairs = list(zip(base, head, strict=True))
    clean = [pair for pair in pairs if all(each.seconds <= PREEMPTED * each.cpu_seconds for each in pair)]
    if len(clean) >= LEAST_CLEAN_SHARE * len(pairs):
        return _centre(_log_ratios([(b.seconds, h.seconds) for b, h in clean]))
    by_cpu = _centre(_log_ratios([(b.cpu_seconds, h.cpu_seconds) for b, h in pairs]))
    return by_cpu if math.isfinite(by_cpu) else raw_figure(base, head)


def _log_ratios(pairs: list[tuple[float, float]]) -> list[float]:
    if not all(base > 0 and head > 0 for base, head in pairs):
        return [math.nan]
    return [math.log(head / base) for base, head in pairs]


def _centre(values: list[float]) -> float:
    """Hodges and Lehmann (1963): the median of all means of two. It needs a third fewer values than the median."""
    return statistics.median(a + b for a, b in itertools.combinations_with_replacement(values, 2)) / 2
