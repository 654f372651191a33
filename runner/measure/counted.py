"""Runtimes that count instructions or cycles, and are not timed. A count repeats, so one gives a verdict."""

from collections.abc import Callable, Sequence

from runner.measure.extra_run import ExtraRun
from runner.measure.sampler import Reading, Sample, Sampler
from runner.results.benchmark import Benchmark, Counts
from runner.results.comparison import Comparison
from runner.results.model import Layer
from runner.stats.verdict import judge_count
from runner.workflow.spec import LATENCY

Counted = tuple[float, dict[str, Reading]]
"""The seconds that the count stands for, and the metrics."""


class CountSampler:
    steady = False

    def __init__(self, count: Callable[[], Counted]) -> None:
        self._count = count

    def settle(self, core: int | None) -> None:
        """It is never paired."""

    def warm_up(self) -> None:
        """The runtime sees to that."""

    def sample(self) -> Sample:
        seconds, self._readings = self._count()
        return Sample(seconds, None)

    def finish(self) -> dict[str, Reading]:
        return self._readings

    def close(self) -> None:
        """It holds nothing."""


class CountingRuntime:
    """The part of a `Runtime` that they share."""

    is_counted = True

    def start(self, *, profiled: bool, paired: bool) -> Sampler:
        return CountSampler(self._count)

    def fingerprint(self) -> None:
        """Counting is as quick as finding out that there is no need to."""

    def infer_marked(self, run: ExtraRun, under: Sequence[str]) -> None:
        """valgrind is not asked."""

    def calibrate(self) -> None:
        """There is no peak to measure."""

    def _count(self) -> Counted:
        raise NotImplementedError


def set_count(layer: Layer, count: int, counts: Counts) -> None:
    layer.seconds = seconds = count / counts.hertz
    layer.spread, layer.samples = (seconds, seconds), [seconds]
    layer.cycles, layer.instructions = (count, None) if counts.unit == "cycles" else (None, count)
    layer.ops_per_second = layer.work / seconds if layer.work and seconds else None


def compare_counts(base: Benchmark, head: Benchmark, threshold: float) -> Comparison:
    before, after = (each.latency.median if each.latency else 0.0 for each in (base, head))
    found = Comparison(verdict="inconclusive", ratio=None, interval=None, threshold=threshold, base_seconds=before)
    theirs, ours = (sum(x.work or x.bytes or 1 for x in each.left_out) for each in (base, head))
    if ours > theirs * (1 + threshold):  # It would pass for faster.
        head.lost += [LATENCY, "cycles"]
    if not (before and after) or abs(ours - theirs) > threshold * theirs:
        found.reason = "The counts leave out the layers that stay on the CPU, so they cannot be compared."
        return found
    judged = judge_count(after / before, threshold)
    found.verdict, found.ratio, found.raw_ratio = judged.verdict, judged.ratio, judged.ratio
    found.interval, found.standard_error, found.rounds = judged.interval, 0.0, [after / before]
    return found
