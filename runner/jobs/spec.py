"""What a job is, and what it needs from the machine that executes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.config.home import Home
from runner.config.settings import Settings
from runner.masking import Mask
from runner.measure.side import Progress
from runner.results.model import StoredFile
from runner.results.record import Record
from runner.results.run import Base, JobResult, RunInfo
from runner.store.checkout import Source
from runner.workflow.spec import BenchmarkSpec, Workflow


class SideSpec(Record, kw_only=True):
    workflow: Workflow
    source: Source | None
    """None: there is no checkout, and benchmarks are what the user typed on this machine's command line."""
    data: list[StoredFile] = []
    data_folder: str | None = None
    """Where the files of `data` are, if not among the blobs."""


class JobSpec(Record, kw_only=True):
    run: RunInfo | None
    partition: str
    head: SideSpec
    base: SideSpec | None = None
    chosen: Base | None = None
    """Which commit `base` is."""
    pairs: dict[str, str] = {}
    """For each benchmark of the head that is compared: its name in the base."""
    rules: dict[str, BenchmarkSpec] = {}
    """Whose threshold, budget and gated metrics decide how long a benchmark is measured; by default its own."""
    partitions: int = 1
    """How many jobs the run has. Their comparisons share one risk of a false alarm."""
    notes: list[str] = []

    @property
    def is_fork(self) -> bool:
        return self.run is not None and self.run.event.fork


@dataclass(frozen=True)
class JobContext:
    home: Home
    settings: Settings
    log: Path
    progress: Progress = lambda _: None
    cancelled: Callable[[], bool] = lambda: False
    """It may also raise, to say why the job must stop."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    mask: Mask = field(default_factory=Mask)
    keys: Sequence[str] = ()
    """The files of the repositories' private keys."""
    guards_tokens: bool = False
    """It is a service, a watcher or a worker, and holds a token."""


Execute = Callable[[JobSpec, JobContext], JobResult]
