"""One connection to a board, and the runner's end of the agent that lives on it."""

import contextlib
import json
import queue
import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from runner.deadline import POLL_SECONDS, Deadline
from runner.errors import DaisyError, LinkLostError
from runner.partitions import ssh_client
from runner.partitions.host import Launch, Visit, refusal
from runner.partitions.process import start_here
from runner.partitions.running import KEPT_BYTES, Running
from runner.probe.host.folders import PROBE, PROBE_FILES
from runner.probe.protocol import MARK
from runner.resources import PACKAGE

START_SECONDS = 60
ANSWER_SECONDS = 1800
"""How long the agent may take to answer. Copying a large checkout on an SD card is slow."""
LEAVE_SECONDS = 20
_SHORT, _PREFIX = "/tmp", "daisy-ssh-"  # A socket's path must be short.
# The empty entry of the path is the user's home, where a clone of onnxruntime or a random.py may lie.
_READ_AND_RUN = "import sys;sys.path[:]=filter(None,sys.path);import json;exec(json.loads(sys.stdin.readline()))"


class Link:
    def __init__(self, visit: Visit) -> None:
        if shutil.which("ssh") is None:
            raise DaisyError('ssh is not installed. Install it, for example "sudo apt-get install openssh-client".')
        self._visit, partition = visit, visit.partition
        _remove_stale_sockets()
        self.sockets = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_SHORT))
        self.control = str(self.sockets / "control")
        self._replies: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        self._pending, self._errors = bytearray(), b""
        self._number, self._sending, self._gone = 0, threading.Lock(), threading.Event()
        command = [partition.python or "python3", "-c", _READ_AND_RUN]
        self._process = start_here(Launch(ssh_client.connecting(partition, self.control, command)))
        self._running = Running(self._process, self._receive, self._keep_errors, Deadline(LEAVE_SECONDS, ""))
        try:
            self.greeting: dict[str, Any] = self._boot()
        except BaseException:
            self._drop()
            raise
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def call(self, module: str, function: str, arguments: object) -> Any:
        kind, value = self._reply(self.tell(module, function, arguments), ANSWER_SECONDS)
        if kind == "refusal":
            raise refusal(*value)
        if kind == "system":
            raise OSError(*value)
        return value

    def tell(self, module: str, function: str, arguments: object) -> int:
        """Send a request without waiting for the reply, and return the request's number."""
        with self._sending:
            self._number += 1
            self._send([self._number, module, function, arguments])
            return self._number

    def close(self) -> None:
        """Close the agent's input, which makes it clean up, and then drop the connection."""
        self._gone.set()
        with contextlib.suppress(DaisyError), self._sending:
            self._running.wait()
        self._drop()

    def _boot(self) -> dict[str, Any]:
        partition = self._visit.partition
        files = (file for pattern in (*PROBE_FILES, "probe/host/*.py") for file in PACKAGE.glob(pattern))
        sources = {str(file.relative_to(PACKAGE)): file.read_text() for file in files}
        arguments = (partition.folder, PROBE, sources, partition.link_timeout)
        code = f"{sources['probe/host/boot.py']}\nboot(*{arguments!a})"
        # Send it from a thread, since it is more than a pipe holds, and the board may never read it.
        threading.Thread(target=self._send, args=(code,), daemon=True).start()
        try:
            return dict(self._reply(0, START_SECONDS)[1])
        except LinkLostError:
            status = self._process.wait(2)
            self._running.end()
            raise ssh_client.explain(partition, status, self._errors.decode(errors="replace")) from None

    def _send(self, message: object) -> None:
        self._running.send(b"\n" if message is None else json.dumps(message).encode() + b"\n")

    def _reply(self, number: int, seconds: float) -> list[Any]:
        """Wait for the reply to request `number`. Skip the replies that nobody is waiting for."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            try:
                reply = self._replies.get(timeout=POLL_SECONDS)
            except queue.Empty:
                self._visit.check()
                continue
            if reply is None:
                self._replies.put(None)
                break
            if reply[0] == number:
                return reply[1:]
        partition = self._visit.partition
        raise LinkLostError(
            f"The link to partition {partition.name} was lost during the job, so its measurements are incomplete. "
            f"Check the power and the network of {partition.host}."
        )

    def _receive(self, chunk: bytes) -> None:
        """Collect the agent's replies. Other lines are ignored, since login scripts may print too."""
        self._pending += chunk
        if b"\n" in chunk:
            *lines, self._pending = self._pending.split(b"\n")
            for line in lines:
                if line.startswith(MARK):
                    self._replies.put(json.loads(line.removeprefix(MARK)))
        if not chunk:
            self._gone.set()
            self._replies.put(None)

    def _keep_errors(self, chunk: bytes) -> None:
        self._errors = (self._errors + chunk)[-KEPT_BYTES:]

    def _keep_alive(self) -> None:
        while not self._gone.wait(self._visit.partition.link_timeout / 6):
            with self._sending:
                self._send(None)

    def _drop(self) -> None:
        self._running.end()
        shutil.rmtree(self.sockets, ignore_errors=True)


def _remove_stale_sockets() -> None:
    """Remove the socket folders of killed runners. One in use has its socket, unless it is still connecting."""
    for folder in Path(_SHORT).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.stat().st_mtime < time.time() - 2 * START_SECONDS and not (folder / "control").exists():
                shutil.rmtree(folder)
