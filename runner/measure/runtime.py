"""The seam between measuring and the runtimes that execute models."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from runner.measure.extra_run import ExtraRun
from runner.measure.hosted_model import HostedModel
from runner.measure.sampler import Sampler
from runner.results.benchmark import Benchmark, Peak
from runner.results.correctness import OutputChange


@dataclass(frozen=True)
class Outputs:
    """What a timed session computed."""

    file: Path
    model: HostedModel
    result: Benchmark


class Runtime(Protocol):
    """One benchmark's model on one side."""

    outputs: Outputs | None
    is_counted: bool
    """It gives counts that repeat, so one plain round is all that it needs."""

    def prepare(self, result: Benchmark) -> None:
        """Get the model ready in the workspace, and put what is known without running it into `result`."""

    def start(self, *, profiled: bool, paired: bool) -> Sampler:
        """A fresh process. The runtime keeps the raw profile of a profiled one when it finishes.

        A `paired` one must leave the CPU alone between its samples.
        """

    def fingerprint(self) -> str | None:
        """Equal on two sides only if the same code would run the model; None if that cannot be known."""

    def infer_marked(self, run: ExtraRun, under: Sequence[str]) -> None:
        """Do the inferences that valgrind counts, in a probe under that program."""

    def explain(self, result: Benchmark) -> None:
        """Turn the profiles kept so far into the layers of `result`."""

    def check(self, result: Benchmark, *, in_full: bool) -> None:
        """After `explain`: add its accuracy and, `in_full`, how it agrees with the reference."""

    def set_against(self, base: Outputs | None) -> OutputChange | None: ...

    def calibrate(self) -> Peak | None:
        """Measure the most that the partition does with this runtime; None where that cannot be done."""

    def close(self) -> None: ...
