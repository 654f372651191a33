"""`kind: ssh`: a board that is reached through the OpenSSH client."""

import contextlib
import json
import os
import subprocess
import threading
import time
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

import msgspec

from runner.deadline import POLL_SECONDS, Deadline
from runner.errors import DaisyError, InputError, UnreachableError
from runner.files import copy_file, replacing, sha256_of
from runner.partitions import ssh_client
from runner.partitions.host import Arguments, Launch, Process, T, Visit
from runner.partitions.process import KeptProcess
from runner.partitions.running import Running, run_to_end
from runner.partitions.ssh_link import Link
from runner.probe.host import agent, file_cache, trees
from runner.probe.host.folders import PROBE
from runner.probe.protocol import MARK, launcher

MAX_PAUSE_SECONDS = 15


class SshHost:
    is_here = False

    def __init__(self, visit: Visit) -> None:
        self.partition = visit.partition
        self._link = _connect(visit)
        self.root: str = self._link.greeting["root"]
        self._folder: str = self._link.greeting["folder"]
        self._file_cache = f"{self.root}/files"
        self._known: dict[str, Path] = {}
        """The runner's files that were sent, by hash, so that they need not be fetched back."""
        self._sockets: dict[str, str] = {}
        self._link.tell(*_name_of(agent.tidy), [self.root])

    def ask(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        result = self._link.call(*_name_of(function), arguments)
        return typing.cast(T, msgspec.convert(result, typing.get_type_hints(function)["return"]))

    def start(self, launch: Launch) -> Process:
        self.ask(agent.hold_lifeline, lifeline := f"{self._folder}/{os.urandom(6).hex()}.lifeline")
        keeper = ssh_client.running(self._link.control, [*self._program("keeper"), lifeline])

        def check() -> None:
            if not self.ask(agent.was_taken_up, lifeline):
                raise UnreachableError(
                    f"Partition {self.partition.name}: a process could not be started on {self.partition.host}. "
                    "A job needs several at once: check that MaxSessions in its sshd_config is 10 or more."
                )

        return _BoardProcess(keeper, launch, lambda: self._link.tell(*_name_of(agent.cut_lifeline), [lifeline]), check)

    def folder_for(self, folder: Path) -> str:
        return f"{self._folder}/{folder.name}"

    def bring_tree(self, folder: Path, deadline: Deadline) -> str:
        entries, files = file_cache.describe_tree(folder, deadline.check)
        self._send(files, deadline)
        there = f"{self.folder_for(folder.parent)}/{folder.name}"
        self.ask(file_cache.build_tree, self._file_cache, there, entries)
        return there

    def bring(self, files: Mapping[Path, str | None], deadline: Deadline) -> dict[Path, str]:
        hashes = {file: sha256 or sha256_of(file) for file, sha256 in files.items()}
        self._send({sha256: file for file, sha256 in hashes.items()}, deadline)
        return {file: f"{self._file_cache}/{sha256}" for file, sha256 in hashes.items()}

    def fetch(self, path: str, roots: trees.Roots, destination: Path, deadline: Deadline) -> None:
        sha256 = self.ask(trees.digest_at, path, roots)
        with contextlib.suppress(KeyError, FileNotFoundError):
            copy_file(self._known[sha256], destination)
            if sha256_of(destination) == sha256:
                return
        with replacing(destination) as partial:
            with partial.open("wb") as copy:
                process = self.start(Launch([*self._program("trees"), path, json.dumps(roots)]))
                Running(process, _AfterMark(copy).write, lambda _: None, deadline).wait()
            if sha256_of(partial) != sha256:
                name = os.path.basename(path)
                raise DaisyError(f"{name} did not arrive whole from the board: it changed, or this disk is full.")

    def reach_socket(self, path: str) -> str:
        if path not in self._sockets:
            near = str(self._link.sockets / str(len(self._sockets)))
            forward = ssh_client.sharing(self._link.control, "-O", "forward", "-L", f"{near}:{path}")
            if subprocess.run(forward, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode:
                self.check_link()
                raise DaisyError(f'{path} on {self.partition.host} cannot be forwarded. Check "docker_socket".')
            self._sockets[path] = near
        return self._sockets[path]

    def check_link(self) -> None:
        self.ask(agent.is_there)

    def close(self) -> None:
        self._link.close()

    def _program(self, module: str) -> list[str]:
        return [self._link.greeting["python"], "-ESc", launcher(self._folder, PROBE, f"probe.host.{module}")]

    def _send(self, files: dict[str, Path], deadline: Deadline) -> None:
        self._known = files | self._known
        sizes = {sha256: file.stat().st_size for sha256, file in files.items()}
        missing = self.ask(file_cache.lacking, self._file_cache, sizes, self._link.greeting["time"])
        if not missing:
            return
        process = self.start(Launch([*self._program("file_cache"), self._file_cache]))
        # Take the pipe away from the process object, since waiting for a process closes its input.
        pipe, process.stdin = process.stdin, open(os.devnull, "wb")  # noqa: SIM115
        failures: list[OSError] = []

        def feed() -> None:
            try:
                with pipe:
                    pipe.writelines(file_cache.pack((sha256, files[sha256]) for sha256 in missing))
            except OSError as error:
                failures.append(error)

        (feeder := threading.Thread(target=feed, daemon=True)).start()
        status, output = run_to_end(process, deadline)
        feeder.join()
        if status or failures:
            raise DaisyError(f"Files could not be sent to {self.partition.host}: {output or [*failures, status][0]}")


class _BoardProcess(KeptProcess):
    def __init__(
        self, keeper: list[str], launch: Launch, let_go: Callable[[], object], check: Callable[[], None]
    ) -> None:
        super().__init__(keeper, launch, let_go)
        self._check = check

    def wait(self, timeout: float) -> int | None:
        """Wait for the process. On failure, check the link, since a board that shuts down kills its processes."""
        if status := super().wait(timeout):
            self._check()
        return status


class _AfterMark:
    """Writes to a file what follows MARK, and so leaves out what a login script prints first."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._before: bytes | None = b""

    def write(self, chunk: bytes) -> None:
        if self._before is not None:
            before, mark, chunk = (self._before + chunk).partition(MARK)
            self._before = None if mark else before[-len(MARK) :]
        with contextlib.suppress(OSError):  # The hash tells.
            self._file.write(chunk)


def _name_of(function: Callable[..., object]) -> tuple[str, str]:
    return function.__module__.rpartition(".")[2], function.__name__


def _connect(visit: Visit) -> Link:
    until, pause = time.monotonic() + visit.partition.retry, 1.0
    for key, file in (("key", visit.partition.key), ("known_hosts", visit.partition.known_hosts)):
        if file and not os.path.exists(os.path.expanduser(file)):
            raise InputError(f"config.yml: partitions.{visit.partition.name}.{key}: {file} does not exist.")
    while True:
        visit.progress(f"connecting to {visit.partition.host}")
        try:
            return Link(visit)
        except UnreachableError:
            if time.monotonic() >= until:
                raise
        visit.progress(f"{visit.partition.host} does not answer; trying again")
        again, pause = min(until, time.monotonic() + pause), min(2 * pause, MAX_PAUSE_SECONDS)
        while time.monotonic() < again:
            visit.check()
            time.sleep(POLL_SECONDS)
