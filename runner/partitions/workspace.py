"""The seam between measuring and the ways to reach hardware."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from runner.config.settings import Partition
from runner.results.run import Hardware

CHECKOUT = "/workspace"
DATA = "/data"
CACHE = "/cache"


@dataclass(frozen=True)
class DataFile:
    on_host: Path
    executable: bool


@dataclass(frozen=True)
class WorkspaceRequest:
    partition: Partition
    folder: Path
    """An empty folder on the host for the workspace's own use."""
    checkout: Path
    """The commit's files. The workspace may change them."""
    data: Mapping[str, DataFile]
    """The files of /data. The workspace must not change the host's."""
    cache: Path
    """A folder on the host that steps may write to, and that outlasts the job."""
    hidden: Path
    """DAISY_HOME."""
    as_the_user: bool = False
    """The commands were typed in a shell of this machine: they expect its variables and files, and no sandbox."""


class Process(Protocol):
    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def wait(self, timeout: float) -> int | None:
        """The exit status (128 + N for signal N), or None if it still runs after `timeout` seconds."""

    def end(self) -> None:
        """Kill it and everything that it started, and wait for that."""


class Workspace(Protocol):
    """Paths are those that its processes see."""

    checkout: str
    data: str
    cache: str
    scratch: str
    """A writable folder for the runner's own files."""
    python: str
    env: Mapping[str, str]
    """The clean environment that steps start from."""
    isolates: bool
    hardware: Hardware
    notes: list[str]

    def spawn(self, argv: Sequence[str], *, env: Mapping[str, str], cwd: str) -> Process:
        """Whatever the process leaves running is ended when it ends."""

    def put(self, source: Path, destination: str) -> None: ...

    def get(self, source: str, destination: Path) -> None:
        """Raises FileNotFoundError if there is no such file, and InputError if it leads outside."""

    def files(self, folder: str) -> list[str] | None:
        """The files below a folder, as sorted relative paths; None if it is not a folder."""

    def close(self) -> None:
        """End every process."""
