"""The seam between a workspace and the way to reach its machine."""

import marshal
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol, TypeVar, TypeVarTuple

from runner.config.settings import Partition
from runner.deadline import Deadline
from runner.errors import DaisyError, InputError
from runner.probe.host.keeper import LENGTH_BYTES
from runner.probe.host.landlock import Paths
from runner.probe.host.trees import Roots

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@dataclass(frozen=True)
class Visit:
    partition: Partition
    home: Path
    progress: Callable[[str], None] = lambda _: None
    check: Callable[[], object] = lambda: None
    """A function that every wait calls. It raises to give up."""


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str] | None = None
    """The variables, or None for those of the machine's user."""
    cwd: str = "/"
    cpus: list[int] | None = None
    private: Sequence[str] = ()
    """Arguments that bubblewrap reads from a pipe, so that other users cannot see them."""
    allowed: Paths | None = None
    """The only files that Landlock lets the process use."""

    def for_keeper(self) -> bytes:
        env = None if self.env is None else {os.fsencode(name): os.fsencode(v) for name, v in self.env.items()}
        private = b"".join(os.fsencode(argument) + b"\0" for argument in self.private)
        fields = [os.fsencode(each) for each in self.argv], env, os.fsencode(self.cwd), self.cpus, private
        encoded = marshal.dumps((*fields, self.allowed), 4)
        return len(encoded).to_bytes(LENGTH_BYTES, "big") + encoded


class Process(Protocol):
    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def wait(self, timeout: float) -> int | None:
        """Return the exit status (128 + N for signal N), or None if it still runs after `timeout` seconds."""

    def end(self) -> None:
        """Kill the process and everything that it started, and wait until they have ended."""


class Host(Protocol):
    """A partition's machine, for one job. A path as `str` is on that machine; a `Path` is on the runner's."""

    partition: Partition
    is_here: bool
    root: str
    """The runner's folder on the machine. Isolated steps do not see it."""

    def ask(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call a function of `probe.host` on the machine."""

    def start(self, launch: Launch) -> Process: ...

    def folder_for(self, folder: Path) -> str:
        """Return the machine's counterpart of one of the job's folders. It is removed with the job."""

    def bring_tree(self, folder: Path, deadline: Deadline) -> str:
        """Bring one of the job's folders to the machine, and return its path there. It may be changed."""

    def bring(self, files: Mapping[Path, str | None], deadline: Deadline) -> dict[Path, str]:
        """Bring files to the machine, and return their paths there. Each is given with its SHA-256, if known."""

    def fetch(self, path: str, roots: Roots, destination: Path, deadline: Deadline) -> None:
        """Copy a workspace's file to `destination` on the runner's machine."""

    def reach_socket(self, path: str) -> str:
        """Return a Unix socket on the runner's machine that leads to the socket at `path`."""

    def check_link(self) -> None:
        """Raise LinkLostError if the link to the machine is lost. Call this to explain another failure."""

    def close(self) -> None: ...


def refusal(message: str, bad_input: bool) -> DaisyError:
    return (InputError if bad_input else DaisyError)(message)
