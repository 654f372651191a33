"""The seam between measuring and the runtimes that execute models."""

from typing import Protocol

from runner.measure.sampler import Sampler
from runner.results.benchmark import Benchmark, Peak


class Runtime(Protocol):
    """One benchmark's model on one side."""

    def prepare(self, result: Benchmark) -> None:
        """Get the model ready in the workspace, and put what is known without running it into `result`."""

    def start(self, *, profiled: bool, paired: bool) -> Sampler:
        """A fresh process. The runtime keeps the raw profile of a profiled one when it finishes.

        A `paired` one must leave the CPU alone between its samples.
        """

    def fingerprint(self) -> str | None:
        """Equal on two sides only if the same code would run the model; None if that cannot be known."""

    def explain(self, result: Benchmark) -> None:
        """Turn the profiles kept so far into the layers of `result`."""

    def calibrate(self) -> Peak | None:
        """Measure the most that the partition does with this runtime; None where that cannot be done."""

    def close(self) -> None: ...
