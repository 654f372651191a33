"""One benchmark on one side. Models and commands both provide it, so rounds and pairing are written once."""

from typing import Protocol

from runner.measure.rounds import Batch, Rounds
from runner.measure.runtime import Outputs
from runner.measure.sampler import Sampler
from runner.results.benchmark import Benchmark
from runner.results.correctness import OutputChange

PROFILED_ROUNDS = 10
PROFILED_BATCH = Batch(least=3, most=10, seconds=1.0)


class Subject(Protocol):
    result: Benchmark
    rounds: Rounds
    """The unprofiled ones so far."""
    batch: Batch
    has_layers: bool
    is_counted: bool

    def prepare(self) -> None: ...

    def start(self, *, profiled: bool, paired: bool) -> Sampler: ...

    def fingerprint(self) -> str | None:
        """Of the code that would run it. None if that cannot be known, as for any command."""

    def conclude(self, *, in_full: bool) -> None:
        """Put the figures into `result`. A base needs only those that are compared."""

    def outputs(self) -> Outputs | None: ...

    def set_against(self, base: Outputs | None) -> OutputChange | None:
        """How its outputs differ from those."""

    def close(self) -> None: ...


def count_once(subject: Subject, *, in_full: bool) -> None:
    """All that a counted one needs."""
    subject.rounds.take(subject.start(profiled=False, paired=False), Batch(least=1, most=1))
    subject.conclude(in_full=in_full)
