"""The seam between compiling a model and a vendor's way of doing it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from runner.models.protocol import Explanation
from runner.probe.replies import Watched


@dataclass(frozen=True)
class Logs:
    compiling: str
    """What the provider printed while it compiled."""
    artifacts: Path
    running: Watched


class Compiler(Protocol):
    provider: str
    """The provider that compiles. It is run once on each calibration feed."""
    tools_option: str
    """The option that names the folder of the compiler's tools."""
    verbose_options: dict[str, str]
    """The options that make the provider print its layers as it runs."""
    report: str | None
    """The name of the session's method that reports on the last inference."""

    def compile_options(
        self, given: dict[str, str], artifacts: str, frames: int, env: Mapping[str, str]
    ) -> dict[str, str]: ...

    def run_options(self, given: dict[str, str], artifacts: str, env: Mapping[str, str]) -> dict[str, str]: ...

    def explain(self, found: Explanation, logs: Logs, producers: dict[str, str], options: dict[str, str]) -> None:
        """Add what the logs tell to the runtime's own explanation. `producers` gives each tensor's source node."""
