"""Completing a benchmark's metrics once its rounds are over, and setting them against the base's."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from runner.errors import listed
from runner.measure import reported
from runner.measure.extra_run import ExtraRun, extra_run
from runner.measure.side import Side
from runner.results.benchmark import Benchmark, Metric
from runner.results.comparison import MetricChange
from runner.stats.verdict import LEAST_ROUNDS, Judgement, judge, judge_count
from runner.workflow.metrics import ASKED_FOR, CUDA_PREFIX
from runner.workflow.spec import EVERY_CUSTOM, BenchmarkSpec


def metered(spec: BenchmarkSpec) -> list[str]:
    """Those that the probe is to read."""
    return [name for name in spec.metrics if name in ASKED_FOR]


def meters(spec: BenchmarkSpec, side: Side) -> dict[str, object]:
    """The same, as a model's probe is told of them; empty for none."""
    return {"metrics": names, "power_sensor": side.partition.power_sensor} if (names := metered(spec)) else {}


def complete(
    result: Benchmark, spec: BenchmarkSpec, side: Side, seconds: list[float], count: Callable[[ExtraRun], Metric]
) -> None:
    """Use the fallbacks, and give a reason for whatever is still missing. `seconds` has a figure for each round."""
    missing = [name for name in spec.metrics if name not in result.metrics]
    if "instructions" in missing:
        with extra_run(side, spec, result, "instructions") as run:
            result.metrics["instructions"] = count(run)
    if "energy" in missing and (watts := side.partition.watts) and result.latency and not result.emulated:
        source, samples = f"the partition's {watts:g} W for that time", [watts * each for each in seconds]
        result.metrics["energy"] = Metric("J", watts * result.latency.median, samples, source, estimated=True)
    for name in missing:
        if name.startswith(CUDA_PREFIX):
            result.unavailable[name] = "counters of CUDA kernels need PAPI and CUPTI, which are not supported"
        elif name not in ASKED_FOR:
            result.unavailable[name] = "no such metric is known" + ", or was reported" * (spec.mode == "manual")
    result.unavailable = {name: why for name, why in result.unavailable.items() if name not in result.metrics}


def unavailable_notes(result: Benchmark) -> list[str]:
    names = defaultdict(list)
    for name, why in result.unavailable.items():
        names[why].append("the profile" if name == "profile" else f'"{name}"')
    notes = (f"Unavailable on this partition: {listed(each, 20)}, because {why}" for why, each in names.items())
    return [note if note.endswith(".") or "\n" in note else f"{note}." for note in notes]


def metric_changes(
    base: Mapping[str, Metric], head: Mapping[str, Metric], rules: BenchmarkSpec, comparisons: int
) -> dict[str, MetricChange]:
    """Of those that both sides obtained in the same way."""
    changes = {}
    for name, ours in head.items():
        theirs = base.get(name)
        if theirs and (theirs.unit, theirs.repeats, len(theirs.samples)) == (
            ours.unit,
            ours.repeats,
            len(ours.samples),
        ):
            higher = name in (*rules.higher_is_better, "memory_bandwidth")
            higher |= EVERY_CUSTOM in rules.higher_is_better and ours.source == reported.SOURCE and name != "energy"
            found = _judge(theirs, ours, rules, comparisons)
            words: dict[str, Any] = (
                {"slower": "better", "faster": "worse"} if higher else {"slower": "worse", "faster": "better"}
            )
            changes[name] = MetricChange(
                verdict=words.get(found.verdict, found.verdict),
                base=theirs.median,
                ratio=found.ratio,
                interval=found.interval,
                higher_is_better=higher,
            )
    return changes


def _judge(base: Metric, head: Metric, rules: BenchmarkSpec, comparisons: int) -> Judgement:
    """Slower stands for more."""
    if min(*base.samples, *head.samples) > 0:
        if head.repeats:
            return judge_count(head.median / base.median, rules.threshold)
        ratios = [math.log(ours) - math.log(theirs) for theirs, ours in zip(base.samples, head.samples, strict=True)]
        return judge(ratios, rules.threshold, comparisons=comparisons, repeated=not rules.is_exact)
    # There is no ratio, as for a count of errors that was zero, so only what is the same in every round is judged.
    if len(head.samples) < LEAST_ROUNDS or len({*base.samples}) > 1 or len({*head.samples}) > 1:
        return Judgement("inconclusive")
    change = head.median - base.median
    if abs(change) <= rules.threshold * abs(base.median):
        return Judgement("unchanged")
    return Judgement("slower" if change > 0 else "faster")
