"""Taking rounds, and deciding when there are enough."""

import contextlib
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from runner.measure.side import Side
from runner.measure.time_share import TimeShare
from runner.probe.replies import Reading, Sample
from runner.results.benchmark import Latency, Metric
from runner.stats.summary import is_stable, quartiles
from runner.workflow.spec import DEFAULT_BUDGET_SECONDS, BenchmarkSpec

MAX_ROUNDS = 100


class Sampler(Protocol):
    """One round of one side: the seam between statistics and what is timed. Its methods are called in this order."""

    steady: bool
    """Whether it computes on one thread of the CPU and never waits, so wall time beyond its CPU time is not its own."""

    def settle(self, core: int | None) -> int | None:
        """Wait until its process has started; called only in a pair. If steady, pin it and return the core."""

    def warm_up(self) -> None: ...

    def sample(self) -> Sample: ...

    def finish(self) -> dict[str, Reading]:
        """Return what else the round measured."""

    def close(self) -> None:
        """Release it, also after a failure."""


@dataclass(frozen=True)
class Batch:
    """How many samples make a round: up to `most`, but only `least` if they take longer than `seconds`."""

    least: int
    most: int
    seconds: float = 0.0

    def turns(self) -> Iterator[int]:
        """Yields once for each sample to take."""
        until = time.monotonic() + self.seconds
        for index in range(self.most):
            if index >= self.least and time.monotonic() >= until:
                return
            yield index


@dataclass
class Rounds:
    samples: list[list[Sample]] = field(default_factory=list)
    readings: list[dict[str, Reading]] = field(default_factory=list)

    def take(self, sampler: Sampler, batch: Batch) -> None:
        with contextlib.closing(sampler):
            sampler.warm_up()
            self.add([sampler.sample() for _ in batch.turns()], sampler.finish())

    def add(self, samples: list[Sample], readings: dict[str, Reading]) -> None:
        self.samples.append(samples)
        cpu = [sample.cpu_seconds for sample in samples if sample.cpu_seconds is not None]
        self.readings.append(({"cpu_time": Reading("s", statistics.median(cpu))} if cpu else {}) | readings)

    @property
    def figures(self) -> list[float]:
        return [statistics.median(sample.seconds for sample in samples) for samples in self.samples]

    def latency(self) -> Latency:
        figures = self.figures
        raw = [[each for sample in samples for each in sample.parts or [sample.seconds]] for samples in self.samples]
        shown = raw[0] if len(raw) == 1 and self.samples[0][0].parts else figures
        return Latency(median=statistics.median(figures), samples=shown, spread=quartiles(shown), raw=raw)

    def metrics(self, unavailable: dict[str, str] | None = None) -> dict[str, Metric]:
        """Those that every round has, in one unit. Of the others that were asked for, `unavailable` gets a reason."""
        metrics = {}
        for name, first in {name: each for readings in self.readings for name, each in readings.items()}.items():
            found = [each for readings in self.readings if (each := readings.get(name)) and each.unit == first.unit]
            if len(found) == len(self.readings):
                values, least_sure = [each.value for each in found], max(found, key=lambda each: each.estimated)
                metrics[name] = Metric(
                    first.unit,
                    statistics.median(values),
                    values,
                    least_sure.source,
                    least_sure.estimated,
                    first.repeats,
                )
            elif first.source and unavailable is not None:
                unavailable.setdefault(name, "only some of the runs gave it, or not in one unit")
        return metrics


def schedule(spec: BenchmarkSpec, side: Side, rounds: Rounds, notes: list[str], time_share: TimeShare) -> Iterator[int]:
    """Yields the index of each round to take: as many as asked, else until stable or out of time. Unless the number
    is exact, it goes on while a sibling needs more."""
    started, taken, asked = time_share.clock(), len(rounds.samples), spec.rounds or 0
    is_settled = bool(asked) and taken >= asked
    for index in range(taken, taken if is_settled else max(MAX_ROUNDS, asked, taken + 1)):
        side.progress(f"{spec.name}: round {index + 1}" + (f" of {asked}" if index < asked else ""))
        yield index
        if index + 1 < asked:
            continue
        is_settled = bool(asked) or is_stable(rounds.figures)
        if is_settled and (spec.is_exact or not time_share.is_wanted()):
            return
        spent = time_share.clock() - started
        another = spent / (index + 1 - taken)
        is_late = 2 * another > side.deadline.remaining * time_share.share
        if is_late or spent + another > (spec.budget or DEFAULT_BUDGET_SECONDS):
            break
    if not is_settled:
        count = len(rounds.samples)
        notes.append(
            f"The figure had not settled after {count} round{'s' * (count > 1)}. "
            'Raise "budget" or set "measurements" for more, or use a quieter machine.'
        )
