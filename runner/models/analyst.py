"""The runner's end of the child process that reads models.

Models are untrusted and onnx is native code: in a child with a memory cap, a crash or a runaway allocation
costs one benchmark. It also keeps onnx, numpy and the weights out of the long-lived runner.
"""

import contextlib
import os
import select
import subprocess
import sys
import tempfile
from typing import IO, TypeVar, cast

import msgspec

from runner.deadline import POLL_SECONDS, Deadline
from runner.errors import DaisyError, InputError
from runner.models.exchange import Reply

T = TypeVar("T")


class Analyst:
    """Calls the methods of one `kind` of analysis in the child."""

    def __init__(self, kind: str, deadline: Deadline, shown_as: str, *, gives_way: bool) -> None:
        """It `gives_way` to all other processes when its job does not hold this machine, and another may be timing."""
        self._deadline = deadline
        self._shown_as = shown_as
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        path = [entry for entry in sys.path if entry]
        code = f"import sys; sys.path[:] = {path!a}; from runner.models.child import main; main({kind!a})"
        self._process = subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ
            | {"OPENBLAS_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"},
            start_new_session=True,
        )
        if gives_way:
            os.setpriority(os.PRIO_PROCESS, self._process.pid, 19)
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)

    def call(self, name: str, result: type[T], **arguments: object) -> T:
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(msgspec.json.encode({"call": name, **arguments}) + b"\n")
            self._requests.flush()
        waiting = select.poll()  # `select` cannot watch a descriptor above 1023, which a large fleet's service has.
        waiting.register(self._replies, select.POLLIN)
        while not waiting.poll(1000 * POLL_SECONDS):
            self._deadline.check()
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            status = self._process.wait()
            self._errors.seek(0)
            last = "".join(self._errors.read().decode(errors="replace").strip().splitlines()[-1:])
            raise InputError(
                f"{self._shown_as}: the process that reads the model crashed ({last or f'status {status}'}). "
                "The file is probably damaged; export it again."
            )
        reply = msgspec.json.decode(line, type=Reply)
        if reply.error is not None:
            raise (InputError if reply.bad_input else DaisyError)(reply.error)
        return msgspec.convert(reply.result, result)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._requests, self._replies, self._errors):
            with contextlib.suppress(BrokenPipeError):
                file.close()
