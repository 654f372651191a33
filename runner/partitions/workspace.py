"""The seam between measuring and the places where steps run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from runner.deadline import Deadline
from runner.partitions.host import Host, Process
from runner.results.record import Record
from runner.results.run import Hardware

CHECKOUT = "/workspace"
DATA = "/data"
CACHE = "/cache"
SCRATCH = "/daisy"


@dataclass(frozen=True)
class DataFile:
    on_host: Path
    sha256: str
    executable: bool


@dataclass(frozen=True, kw_only=True)
class WorkspaceRequest:
    host: Host
    folder: Path
    """A folder of the runner's for this side of the job. Its "checkout" holds the commit's files."""
    deadline: Deadline
    progress: Callable[[str], None] = lambda _: None
    data: Mapping[str, DataFile] = field(default_factory=dict)
    """The files of /data. The workspace must not change the runner's."""
    cache: str | None = None
    """The name of a folder that steps may write to, and that outlasts the job."""
    trusted: bool = True
    """If not, the steps get only a copy of that folder."""
    container: str | None = None
    container_is_trusted: bool = True
    """If not, it must be an image that anybody can pull."""
    conda: str | None = None
    keys: Sequence[str] = ()
    """Files of the runner's that steps must not see, wherever they are."""
    guards_tokens: bool = False
    """The runner holds tokens, so steps that could read them run only where the partition says so."""
    typed: bool = False
    """The commands were typed in a shell: on its machine they expect its variables and files, and no sandbox."""


class Conditions(Record):
    temperature: float | None
    throttled: bool | None
    """At this moment."""
    throttles: int | None
    """How often, since the machine started."""


class Workspace(Protocol):
    """Paths are those that its processes see."""

    checkout: str
    data: str
    cache: str
    scratch: str
    """A writable folder for the runner's own files. The probe is in its folder "probe"."""
    env: Mapping[str, str]
    """The clean environment that steps start from."""
    isolates: bool
    hardware: Hardware
    notes: list[str]

    def python(self) -> str | None:
        """For the probe, unless a benchmark names its own. Ask after the build, which may install one."""

    def spawn(self, argv: Sequence[str], *, env: Mapping[str, str], cwd: str) -> Process:
        """Whatever the process leaves running is ended when it ends."""

    def put(self, source: Path, destination: str) -> None: ...

    def get(self, source: str, destination: Path) -> None:
        """Raises FileNotFoundError if there is no such file, and InputError if it leads outside."""

    def files(self, folder: str) -> list[str] | None:
        """The files below a folder, as sorted relative paths; None if it is not a folder.

        A linked folder is not entered. It is listed with a final slash.
        """

    def conditions(self) -> Conditions: ...

    def exceeded_memory(self) -> int | None:
        """Its limit, if a process was killed for that since the last one was spawned."""

    def close(self) -> None:
        """End every process."""
