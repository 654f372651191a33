"""One benchmark on one side. Models and commands both provide it, so rounds and pairing are written once."""

from typing import Protocol, Self

from runner.measure.rounds import Batch, Rounds, Sampler
from runner.results.benchmark import Benchmark
from runner.results.correctness import OutputChange

PROFILED_ROUNDS = 10
PROFILED_BATCH = Batch(least=3, most=10, seconds=1.0)


class Subject(Protocol):
    """It gets `prepare`; then `start` for each round and `conclude`, or else `measure_once`; and last `close`."""

    result: Benchmark
    rounds: Rounds
    """The unprofiled rounds so far."""
    batch: Batch
    has_layers: bool
    is_counted: bool
    """Whether it gives counts that repeat. It is then only measured once, and never started."""

    def prepare(self) -> None: ...

    def start(self, *, profiled: bool, paired: bool) -> Sampler: ...

    def measure_once(self, *, in_full: bool) -> None:
        """Take the shortest round that it can, and conclude."""

    def fingerprint(self) -> str | None:
        """Hash the code that would run it. Return None if that cannot be known, as for any command."""

    def conclude(self, *, in_full: bool) -> None:
        """Put the figures into `result`. A base needs only those that are compared."""

    def output_change(self, base: Self) -> OutputChange | None:
        """Say how its outputs differ from the base's, if both have any."""

    def close(self) -> None: ...
