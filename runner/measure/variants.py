"""Measuring a benchmark's variants in turns, so that their times can be set against their baselines'."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from runner.measure.benchmark import measure
from runner.measure.comparing import Against
from runner.measure.seat import Seat
from runner.measure.side import Side
from runner.results.benchmark import Benchmark
from runner.results.comparison import BaselineRatio
from runner.stats.verdict import Judgement, judge, judge_count
from runner.workflow.spec import BenchmarkSpec

NO_SIBLINGS = '"tags.baseline" is not acted on: it marks a reference among the "variants" of one benchmark.'


@dataclass(eq=False)
class Task:
    spec: BenchmarkSpec
    result: Benchmark
    against: Against | None
    seat: Seat = field(default_factory=Seat)


def groups(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """In file order: the variants of a benchmark that has a baseline, and every other one on its own."""
    for parent, found in itertools.groupby(tasks, key=lambda task: task.spec.variant_of):
        siblings = list(found)
        baselines = [task for task in siblings if task.result.is_baseline]
        if parent and baselines:
            yield siblings
            continue
        for task in baselines:
            task.result.notes.append(NO_SIBLINGS)
        yield from ([task] for task in siblings)


def measure_in_turns(tasks: list[Task], side: Side) -> None:
    """The first turn goes in file order. Order alone moves a figure, so each later one goes the other way."""
    side.log.section(tasks[0].spec.name if len(tasks) == 1 else f"{tasks[0].spec.variant_of}, its variants in turns")
    pairs = [(task, other) for task in tasks for other in tasks if other.result.is_baseline and other is not task]
    busy = {task: measure(task.spec, side, task.result, task.against, task.seat) for task in tasks}

    def is_wanted(task: Task) -> bool:
        return any(task in pair and all(each in busy for each in pair) and _is_vague(*pair) for pair in pairs)

    with contextlib.ExitStack() as stack:
        for task, steps in busy.items():
            task.seat.share, task.seat.is_wanted = 1 / len(tasks), functools.partial(is_wanted, task)
            stack.callback(steps.close)
        for step in itertools.cycle((1, -1)):
            for task in list(busy)[::step]:
                side.log.change_speaker()
                if next(busy[task], True):
                    del busy[task]
            if not busy:
                break
    for task, other in pairs:
        if task.result.status == other.result.status == "ok" and _kind(task.result) == _kind(other.result):
            found, rounds = _judge(task, other)
            ratio = BaselineRatio(
                baseline=other.spec.name,
                verdict=found.verdict,
                ratio=found.ratio,
                interval=found.interval,
                rounds=rounds,
            )
            task.result.baselines.append(ratio)
        elif task.result.status == "ok":
            task.result.notes.append(f"There is no ratio to {other.spec.name}, which failed or is not measured alike.")


def _kind(result: Benchmark) -> object:
    """Only figures of one kind are set against each other."""
    return result.has_times, result.counts and result.counts.source, bool(result.left_out)


def _judge(task: Task, baseline: Task) -> tuple[Judgement, int]:
    pairs = list(zip(task.seat.figures(), baseline.seat.figures(), strict=False))
    logs = [math.log(ours / theirs) if min(ours, theirs) > 0 else math.nan for ours, theirs in pairs]
    if task.result.counts and logs and math.isfinite(logs[0]):
        return judge_count(math.exp(logs[0]), task.spec.threshold), 1
    return judge(logs, task.spec.threshold, repeated=bool(task.against) or not task.spec.is_exact), len(pairs)


def _is_vague(task: Task, baseline: Task) -> bool:
    """No gate hangs on it, so an interval as narrow as the threshold will do too."""
    found, rounds = _judge(task, baseline)
    if found.verdict != "inconclusive" or (rounds and found.ratio is None):
        return False
    return not (found.interval and found.ratio) or found.interval[1] / found.ratio - 1 > task.spec.threshold
