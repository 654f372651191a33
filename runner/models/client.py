"""The runner's end of the child process that reads models.

Models are untrusted and onnx is native code: in a child with a memory cap, a crash or a runaway allocation
costs one benchmark. It also keeps onnx, numpy and the weights out of the long-lived runner. A model may take the child
over, so its replies are untrusted too: check a path in one before using it.
"""

import contextlib
import os
import select
import sys
from typing import IO, Any, Generic, Protocol, TypeVar

import msgspec

from runner.calls import proxy, result_of
from runner.deadline import POLL_SECONDS, Deadline
from runner.errors import DaisyError, InputError
from runner.models.protocol import Calls

T = TypeVar("T", bound=Calls)

MAX_REPLY_BYTES = 1_000_000_000
_CHUNK_BYTES, _KEPT_ERROR_BYTES = 1 << 16, 4000


class Child(Protocol):
    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def wait(self, timeout: float) -> int | None: ...

    def end(self) -> None: ...


class NotStartedError(DaisyError):
    """The child process ended before it got a request."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The process that reads models did not start ({reason}).")
        self.reason = reason


def command(kind: str, *, gives_way: bool) -> list[str]:
    """Return the command line of a child that serves the class `kind`.

    It `gives_way` to all other processes when its job does not hold this machine, and another may be timing.
    """
    path = [os.path.abspath(entry) for entry in sys.path if entry]
    code = f"import os, sys; os.nice({19 * gives_way}); sys.path[:] = {path!a}; from runner.models.server import main"
    return [sys.executable, "-c", f"{code}; main({kind!a})"]


class AnalysisClient(Generic[T]):
    """Talks to a child process that was started with `command`. The child's methods are called through `call`."""

    def __init__(self, calls: type[T], child: Child, deadline: Deadline, shown_as: str) -> None:
        self.call = proxy(calls, self._ask)
        self._child, self._deadline, self._shown_as = child, deadline, shown_as
        self._errors = bytearray()
        os.set_blocking(child.stdin.fileno(), False)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            if self._exchange(b"") is None:
                raise NotStartedError(self._why_it_ended())
            on_failure.pop_all()

    def close(self) -> None:
        self._child.end()
        for pipe in (self._child.stdin, self._child.stdout, self._child.stderr):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()

    def _ask(self, request: bytes, kind: Any) -> object:
        if (line := self._exchange(request)) is None:
            raise self._crashed(self._why_it_ended())
        try:
            return result_of(line, kind)
        except msgspec.MsgspecError as error:
            raise self._crashed(f"its reply is not valid: {error}") from None

    def _exchange(self, request: bytes) -> bytearray | None:
        """Send a line and read the reply, within the deadline. Return None if the child ends first."""
        requests, replies, errors = (x.fileno() for x in (self._child.stdin, self._child.stdout, self._child.stderr))
        waiting = select.poll()  # `select` cannot watch a descriptor above 1023, which a large fleet's service has.
        for pipe, event in ((requests, select.POLLOUT), (replies, select.POLLIN), (errors, select.POLLIN)):
            waiting.register(pipe, event)
        line, unsent, open_pipes = bytearray(), memoryview(request), {replies, errors}
        while open_pipes and not line.endswith(b"\n"):
            self._deadline.check()
            for pipe, _ in waiting.poll(1000 * POLL_SECONDS):
                if pipe == requests:
                    if not (unsent := _send(pipe, unsent)):
                        waiting.unregister(pipe)
                elif chunk := os.read(pipe, _CHUNK_BYTES):
                    (line if pipe == replies else self._errors).extend(chunk)
                    del self._errors[:-_KEPT_ERROR_BYTES]
                else:
                    waiting.unregister(pipe)
                    open_pipes.remove(pipe)
            if len(line) > MAX_REPLY_BYTES:
                raise self._crashed(f"its reply is over {MAX_REPLY_BYTES / 1e6:,.0f} MB")
        return line if line.endswith(b"\n") else None

    def _why_it_ended(self) -> str:
        while (status := self._child.wait(POLL_SECONDS)) is None:
            self._deadline.check()
        return "".join(self._errors.decode(errors="replace").strip().splitlines()[-1:]) or f"status {status}"

    def _crashed(self, reason: str) -> InputError:
        return InputError(
            f"{self._shown_as}: the process that reads the model crashed ({reason}). "
            "The file is probably damaged; export it again."
        )


def _send(pipe: int, data: memoryview) -> memoryview:
    """Write to a pipe without blocking, and return the data that did not fit."""
    try:
        return data[os.write(pipe, data) :]
    except BrokenPipeError:
        return data[:0]
