"""Taking rounds, and deciding when there are enough."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from runner.measure.sampler import Reading, Sample, Sampler
from runner.measure.side import Side
from runner.results.benchmark import Latency, Metric
from runner.stats.summary import is_stable, quartiles
from runner.workflow.spec import DEFAULT_BUDGET_SECONDS, BenchmarkSpec

MOST_ROUNDS = 100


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
        raw = [[sample.seconds for sample in samples] for samples in self.samples]
        return Latency(median=statistics.median(figures), samples=figures, spread=quartiles(figures), raw=raw)

    def metrics(self) -> dict[str, Metric]:
        """Those that every round has."""
        metrics = {}
        for name, first in self.readings[0].items():
            if all(name in readings for readings in self.readings):
                values = [readings[name].value for readings in self.readings]
                metrics[name] = Metric(first.unit, statistics.median(values), values)
        return metrics


def schedule(
    spec: BenchmarkSpec,
    side: Side,
    rounds: Rounds,
    notes: list[str],
    clock: Callable[[], float] = time.monotonic,
) -> Iterator[int]:
    """Yields the index of each round to take: as many as asked, else until stable or out of time."""
    started, taken = clock(), len(rounds.samples)
    for index in range(taken, spec.measurements or max(MOST_ROUNDS, taken + 1)):
        side.progress(f"{spec.name}: round {index + 1}" + (f" of {spec.measurements}" if spec.measurements else ""))
        yield index
        if spec.measurements:
            continue
        if is_stable(rounds.figures):
            return
        spent = clock() - started
        another = spent / (index + 1 - taken)
        if spent + another > (spec.budget or DEFAULT_BUDGET_SECONDS) or 2 * another > side.deadline.remaining:
            break
    if not spec.measurements:
        count = len(rounds.samples)
        notes.append(
            f"The figure had not settled after {count} round{'s' * (count > 1)}. "
            'Raise "budget" or set "measurements" for more, or use a quieter machine.'
        )
