"""A benchmark's metrics set against the base's."""

import math
from collections.abc import Mapping
from typing import Any

from runner.documents.quantities import scale_of
from runner.measure import reported
from runner.results.benchmark import Metric
from runner.results.comparison import MetricChange
from runner.stats.verdict import Judgement, judge, judge_count, judge_differences
from runner.workflow.spec import EVERY_CUSTOM, BenchmarkSpec


def metric_changes(
    base: Mapping[str, Metric], head: Mapping[str, Metric], rules: BenchmarkSpec, comparisons: int
) -> dict[str, MetricChange]:
    """Of those that both sides obtained in the same way."""
    changes = {}
    for name, ours in head.items():
        theirs = base.get(name)
        if not (theirs and _kind(theirs) == _kind(ours) and (scale := _scale(theirs.unit, ours.unit))):
            continue
        higher = name in (*rules.higher_is_better, "memory_bandwidth")
        higher |= EVERY_CUSTOM in rules.higher_is_better and ours.source == reported.SOURCE and name != "energy"
        found = _judge(theirs, scale, ours, rules, comparisons)
        words: dict[str, Any] = {"slower": "better" if higher else "worse", "faster": "worse" if higher else "better"}
        changes[name] = MetricChange(
            verdict=words.get(found.verdict, found.verdict),
            base=theirs.median * scale,
            ratio=found.ratio,
            interval=found.interval,
            higher_is_better=higher,
        )
    return changes


def lost_metrics(base: Mapping[str, Metric], head: Mapping[str, Metric]) -> list[str]:
    """Those of the base that head lacks, no longer reports itself, or gives in a unit of another kind."""
    return [
        name
        for name, theirs in base.items()
        if name not in head
        or theirs.source == reported.SOURCE != head[name].source
        or not _scale(theirs.unit, head[name].unit)
    ]


def _kind(metric: Metric) -> object:
    """A sensor's reading and an estimate, or a counter's and valgrind's, are not one quantity."""
    source = metric.source or ""
    return source == reported.SOURCE, source.startswith("valgrind"), metric.unit == "J" and metric.estimated


def _scale(unit: str, wanted: str) -> float | None:
    scales = ((scale_of(unit, kind), scale_of(wanted, kind)) for kind in ("s", "B", "J", "B/s"))
    return 1.0 if unit == wanted else next((one / other for one, other in scales if one and other), None)


def _judge(base: Metric, scale: float, head: Metric, rules: BenchmarkSpec, comparisons: int) -> Judgement:
    """Slower stands for more. A count that repeats stands for any number of rounds."""
    theirs = [scale * each for each in base.samples] * (len(head.samples) if base.repeats else 1)
    pairs = list(zip(theirs, head.samples * (len(theirs) if head.repeats else 1), strict=False))
    has_ratio = all(min(pair) > 0 for pair in pairs)
    if has_ratio and base.repeats and head.repeats:
        return judge_count(head.median / base.median / scale, rules.threshold)
    if has_ratio:
        ratios = [math.log(after) - math.log(before) for before, after in pairs]
        return judge(ratios, rules.threshold, comparisons=comparisons)
    least = rules.threshold * abs(scale * base.median)
    return judge_differences([after - before for before, after in pairs], least, comparisons)
