"""What a job is, and what it needs from the machine that executes it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runner.config.home import Home
from runner.config.settings import Settings
from runner.measure.side import Progress
from runner.results.model import StoredFile
from runner.results.record import Record
from runner.results.run import JobResult, RunInfo
from runner.store.checkout import Source
from runner.workflow.spec import Workflow


class JobSpec(Record, kw_only=True):
    run: RunInfo | None
    workflow: Workflow
    partition: str
    source: Source | None
    """None: there is no checkout, and benchmarks name files of this machine."""
    data: list[StoredFile] = []
    data_folder: str | None = None
    """Where the files of `data` are, if not among the blobs."""


@dataclass(frozen=True)
class JobContext:
    home: Home
    settings: Settings
    log: Path
    progress: Progress = lambda _: None
    cancelled: Callable[[], bool] = lambda: False


Execute = Callable[[JobSpec, JobContext], JobResult]
