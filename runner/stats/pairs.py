"""From the pairs of samples in one round to that round's figure."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Protocol

PREEMPTED = 1.05
MIN_CLEAN_SHARE = 0.25
MIN_UNDISTURBED = 32


class Timed(Protocol):
    @property
    def seconds(self) -> float: ...

    @property
    def cpu_seconds(self) -> float | None: ...


def raw_figure(base: Sequence[Timed], head: Sequence[Timed]) -> float:
    """The median log ratio of the wall times; NaN if a clock read zero."""
    return statistics.median(_log_ratios([(b.seconds, h.seconds) for b, h in zip(base, head, strict=True)]))


def clean_figure(base: Sequence[Timed], head: Sequence[Timed], *, head_led: bool) -> float:
    """For work on one thread that never waits, where wall time beyond CPU time was another process's.

    A sample is set against both of its neighbours: when the machine changes speed, one of them still ran at its own.
    """
    pairs = list(zip(base, head, strict=True))
    pairs += zip(base, head[1:], strict=False) if head_led else zip(base[1:], head, strict=False)
    clean = [pair for pair in pairs if not any(map(_waited, pair))]
    if len(clean) >= MIN_CLEAN_SHARE * len(pairs):
        return _centre(_log_ratios([(b.seconds, h.seconds) for b, h in clean]))
    by_cpu = _centre(_log_ratios([(b.cpu_seconds or 0, h.cpu_seconds or 0) for b, h in pairs]))
    return by_cpu if math.isfinite(by_cpu) else raw_figure(base, head)


def undisturbed_figures(base: Sequence[Timed], head: Sequence[Timed]) -> list[float]:
    """For a command's runs: the log ratios of the wall times, in the pairs in which neither side waited.

    Another process delays both sides equally often. Where one waits more often, or both nearly always, the waiting
    is the command's own, and there are no such figures.
    """
    pairs = list(zip(base, head, strict=True))
    lean = [_waited(h) - _waited(b) for b, h in pairs]
    clean = [(b.seconds, h.seconds) for b, h in pairs if not (_waited(b) or _waited(h))]
    lopsided = abs(sum(lean)) > 2 * math.sqrt(sum(map(abs, lean)))
    return [] if lopsided or len(clean) < max(MIN_UNDISTURBED, MIN_CLEAN_SHARE * len(pairs)) else _log_ratios(clean)


def _waited(sample: Timed) -> bool:
    """Where CPU time is not known, it may have."""
    return sample.seconds > PREEMPTED * (sample.cpu_seconds or 0)


def _log_ratios(pairs: list[tuple[float, float]]) -> list[float]:
    if not all(base > 0 and head > 0 for base, head in pairs):
        return [math.nan]
    return [math.log(head / base) for base, head in pairs]


def _centre(values: list[float]) -> float:
    """Hodges and Lehmann (1963): the median of all means of two. It needs a third fewer values than the median."""
    return statistics.median(a + b for a, b in itertools.combinations_with_replacement(values, 2)) / 2
