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
    """Every wait calls it. It raises, to give up."""


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str] | None = None
    """None: that of the machine's user."""
    cwd: str = "/"
    cpus: list[int] | None = None
    private: Sequence[str] = ()
    """Arguments for bubblewrap that it reads from a pipe."""
    allowed: Paths | None = None
    """The only files that Landlock is to let it use."""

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
        """The exit status (128 + N for signal N), or None if it still runs after `timeout` seconds."""

    def end(self) -> None:
        """Kill it and everything that it started, and wait for that."""


class Host(Protocol):
    """A partition's machine, for one job. Paths as text are that machine's; a `Path` is on the runner's."""

    partition: Partition
    is_here: bool
    root: str
    """Where we keep things on it. Steps that are isolated do not see it."""

    def ask(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call a function of `probe.host` there."""

    def start(self, launch: Launch) -> Process: ...

    def folder_for(self, folder: Path) -> str:
        """Where to make what would be in that folder of the job. It is removed with the job."""

    def bring_tree(self, folder: Path, deadline: Deadline) -> str:
        """A folder of the job, with its content, that may be changed."""

    def bring(self, files: Mapping[Path, str | None], deadline: Deadline) -> dict[Path, str]:
        """Where each file can be read. It is given with its SHA-256, if that is known."""

    def fetch(self, path: str, roots: Roots, destination: Path, deadline: Deadline) -> None:
        """A workspace's file."""

    def reach_socket(self, path: str) -> str:
        """A Unix socket of the runner's machine that leads to that one."""

    def check_link(self) -> None:
        """Raises LinkLostError if that is why something went wrong."""

    def close(self) -> None: ...


def refusal(message: str, bad_input: bool) -> DaisyError:
    return (InputError if bad_input else DaisyError)(message)
