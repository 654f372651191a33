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
    """Whether the commit is trusted. If not, the steps get only a copy of the cache."""
    container: str | None = None
    container_is_trusted: bool = True
    """Whether the choice of image is trusted. If not, it must be an image that anybody can pull."""
    conda: str | None = None
    keys: Sequence[str] = ()
    """Files of the runner's that steps must not see, wherever they are."""
    guards_tokens: bool = False
    """Whether the runner holds tokens. Steps that could read them then run only where the partition allows it."""
    typed: bool = False
    """Whether the commands were typed in a shell. On this machine they then get its variables, and no sandbox."""


class Conditions(Record):
    temperature: float | None
    throttled: bool | None
    """Whether the machine is throttled at this moment."""
    throttles: int | None
    """How often the machine has been throttled since it started."""


class Workspace(Protocol):
    """A place where steps run. Paths are those that its processes see."""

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
        """Return the probe's default Python. Call this after the build, which may install one."""

    def spawn(self, argv: Sequence[str], *, env: Mapping[str, str], cwd: str) -> Process:
        """Start a process. Whatever it leaves running is ended when it ends."""

    def put(self, source: Path, destination: str) -> None: ...

    def get(self, source: str, destination: Path) -> None:
        """Copy a file out. Raise FileNotFoundError if it is missing, and InputError if its path leads outside."""

    def files(self, folder: str) -> list[str] | None:
        """List a folder's files as sorted relative paths, or return None. A linked folder is listed as "NAME/"."""

    def conditions(self) -> Conditions: ...

    def exceeded_memory(self) -> int | None:
        """Return the memory limit, if a process was killed for exceeding it since the last one was spawned."""

    def close(self) -> None:
        """End every process."""
