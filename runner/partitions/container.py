"""One running container, and processes in it."""

import contextlib
import io
import os
import socket
import struct
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, cast

from docker.errors import DockerException

from runner.errors import DaisyError, UnreachableError
from runner.partitions import container_scripts
from runner.partitions.docker_engine import ANSWER_SECONDS, LABEL, Engine
from runner.partitions.process import END_SECONDS
from runner.partitions.running import quoted

_STDOUT = 1
_HEADER = struct.Struct(">BxxxL")


class Container:
    def __init__(self, engine: Engine, image: str, **settings: Any) -> None:
        """Start a container. `settings` go into the SDK's host configuration."""
        self._engine, api = engine, engine.api
        self._socket: socket.socket | None = None
        with engine.trying("start a container"):
            config = api.create_host_config(init=True, auto_remove=True, log_config={"type": "none"}, **settings)
            created = api.create_container(
                image,
                entrypoint=["/bin/sh", "-c", container_scripts.LIFELINE],
                command=["sh"],
                user="0:0",
                working_dir="/",
                stdin_open=True,
                labels=[LABEL],
                healthcheck={"test": ["NONE"]},
                use_config_proxy=False,
                host_config=config,
            )
        self.id: str = created["Id"]
        self.warnings: list[str] = created.get("Warnings") or []
        try:
            with engine.trying("start a container"):
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._socket = _own(api.attach_socket(self.id, params=streams), ANSWER_SECONDS)
                api.start(self.id)
                self._answers = _frames(self._socket)
                self._lifeline = self._first_answer()
        except BaseException:
            self.close(gently=False)
            raise

    def spawn(self, argv: Sequence[str], env: Mapping[str, str], cwd: str) -> "ContainerProcess":
        api, wrapped = self._engine.api, ["/bin/sh", "-c", container_scripts.WRAPPER, "sh", *argv]
        env = {**env, container_scripts.LIFELINE_VARIABLE: self._lifeline}
        with self._while_it_runs("start a step"):
            name = api.exec_create(self.id, wrapped, stdin=True, environment=env, workdir=cwd)["Id"]
            return ContainerProcess(self, name, _own(api.exec_start(name, socket=True), None))

    def ask(self, request: str) -> int | None:
        """Send a request to the lifeline script and return its answer, or None if the container has ended."""
        with contextlib.suppress(OSError, ValueError, StopIteration):
            if self._socket:
                self._socket.sendall(f"{request}\n".encode())
                return int(next(self._answers)[1])
        return None

    def status_of(self, process: str) -> int:
        with self._while_it_runs("follow a step"):
            until = time.monotonic() + END_SECONDS
            while (found := self._engine.api.exec_inspect(process))["Running"]:  # Its output ends a moment earlier.
                if time.monotonic() > until:
                    raise TimeoutError("the connection to a step was lost")
                time.sleep(0.005)
            if found["ExitCode"] is None or (found["ExitCode"] and self.ask("") is None):
                raise ConnectionError("it has no exit status")
        return int(found["ExitCode"])

    def close(self, *, gently: bool = True) -> None:
        """Remove the container. If `gently`, first let it hand its files back to the runner's user."""
        api, connection, self._socket = self._engine.api, self._socket, None
        if connection:
            with connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
                while gently and connection.recv(1 << 16):
                    pass
        with contextlib.suppress(DockerException, OSError):
            api.remove_container(self.id, v=True, force=True)
        with contextlib.suppress(DockerException, OSError):  # It may have been removing itself.
            api.wait(self.id, timeout=END_SECONDS, condition="removed")

    @contextlib.contextmanager
    def _while_it_runs(self, what: str) -> Iterator[None]:
        try:
            with self._engine.trying(what):
                yield
        except DaisyError as error:
            if isinstance(error, UnreachableError) or self.ask("") is not None:
                raise
            raise DaisyError(
                "The job's container has ended. A step killed it, or it was stopped from outside; run the job again."
            ) from None

    def _first_answer(self) -> str:
        output = ""
        for stream, data in self._answers:
            if stream == _STDOUT and data.startswith(b"lifeline "):
                return data.split()[1].decode()
            output += data.decode(errors="replace")
        raise DaisyError(
            f"The container ended at once. Its image must have /bin/sh, and be built for this machine.{quoted(output)}"
        )


class ContainerProcess:
    def __init__(self, container: Container, name: str, connection: socket.socket) -> None:
        self._container, self._name, self._connection = container, name, connection
        self._pid: int | None = None
        self._status: int | None = None
        self._started, self._ended = threading.Event(), threading.Event()
        (out, out_end), (errors, errors_end) = os.pipe(), os.pipe()
        self.stdin = cast(IO[bytes], _Input(connection))
        self.stdout: IO[bytes] = os.fdopen(out, "rb")
        self.stderr: IO[bytes] = os.fdopen(errors, "rb")
        threading.Thread(target=self._pass_on, args=(out_end, errors_end), daemon=True).start()
        with contextlib.suppress(BrokenPipeError):
            self.stdin.write(b"\n")

    def wait(self, timeout: float) -> int | None:
        if self._status is None and self._ended.wait(timeout):
            self._status = self._container.status_of(self._name)
        return self._status

    def end(self) -> None:
        if self._started.wait(END_SECONDS) and self._pid and not self._ended.is_set():
            self._container.ask(f"kill {self._pid}")
        if not self._ended.wait(END_SECONDS):
            self._container.close(gently=False)

    def _pass_on(self, out: int, errors: int) -> None:
        with self._connection, open(out, "wb") as stdout, open(errors, "wb") as stderr:
            for stream, data in _frames(self._connection):
                pid, _, rest = data.partition(b"\n")
                if stream == _STDOUT and not self._started.is_set() and pid.isdigit():
                    self._pid, data = int(pid), rest
                    self._started.set()
                with contextlib.suppress(BrokenPipeError):
                    _write_all((stdout if stream == _STDOUT else stderr).fileno(), data)
            self._started.set()
            self._ended.set()


class _Input(io.RawIOBase):
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def write(self, data: Any) -> int:
        try:
            self._connection.sendall(data)
        except OSError:
            raise BrokenPipeError from None
        return len(data)

    def close(self) -> None:
        if not self.closed:
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_WR)
        super().close()


def _own(attached: Any, timeout: float | None) -> socket.socket:
    """Return the socket under the SDK's stream, since the stream can be neither written to nor half closed."""
    connection = socket.socket(fileno=os.dup(attached.fileno()))
    attached._response.close()
    connection.settimeout(timeout)
    return connection


def _frames(connection: socket.socket) -> Iterator[tuple[int, bytes]]:
    """Yield each frame's stream number and data."""
    pending = b""
    with contextlib.suppress(OSError):
        while chunk := connection.recv(1 << 16):
            pending += chunk
            while len(pending) >= _HEADER.size:
                stream, size = _HEADER.unpack_from(pending)
                if len(pending) < (end := _HEADER.size + size):
                    break
                data, pending = pending[_HEADER.size : end], pending[end:]
                yield stream, data


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
