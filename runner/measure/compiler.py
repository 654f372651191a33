"""The seam between compiling a model and a vendor's way of doing it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from runner.results.benchmark import Benchmark
from runner.results.record import Record


class Watched(Record):
    printed: str
    reports: list[dict[str, int]]
    """One for each inference."""


class Compiler(Protocol):
    provider: str
    """The one that compiles: it is run once on each calibration feed."""
    tools_option: str
    """The option that names the folder of its tools."""
    telling: dict[str, str]
    """The options that make it print its layers as it runs."""
    report: str | None
    """A method of the session that tells of the last inference."""

    def compile_options(
        self, given: dict[str, str], artifacts: str, frames: int, env: Mapping[str, str]
    ) -> dict[str, str]: ...

    def run_options(self, given: dict[str, str], artifacts: str, env: Mapping[str, str]) -> dict[str, str]: ...

    def explain(
        self, result: Benchmark, compiled: str, artifacts: Path, watched: Watched, producers: dict[str, str]
    ) -> None:
        """Add to `result` what it printed while it compiled and ran. `producers` gives each tensor's source node."""
