"""A board that QEMU emulates, in the workspace."""

import contextlib
import queue

from runner.deadline import POLL_SECONDS, Deadline
from runner.errors import DaisyError
from runner.partitions.running import NOT_FOUND, Running, how_it_ended, quoted
from runner.partitions.workspace import Workspace

# Semihosting stays off: it would give firmware the host's files.
OPTIONS = ("-display", "none", "-monitor", "none", "-nic", "none")
FINE, COARSE = "shift=7,sleep=off", "shift=2,sleep=off"
"""The emulated time that an instruction takes: 128 ns or 4 ns, whatever the host does.

With FINE, a 25 MHz timer resolves single instructions and wraps around after 1.3 G of them. With COARSE, it counts in
tens and lasts for 43 G.
"""
# The UART holds one byte. A multiplexer has a buffer, so that not every byte waits for QEMU's main loop.
_SERIAL = ("-chardev", "stdio,id=uart,mux=on,signal=off", "-serial", "chardev:uart")


class Qemu:
    patience = 0.0

    def __init__(self, machine: str, icount: str, firmware: str, workspace: Workspace, deadline: Deadline) -> None:
        """`firmware` is a file of the workspace."""
        argv = ["qemu-system-arm", "-M", machine, *OPTIONS, "-icount", icount, *_SERIAL, "-kernel", firmware]
        process = workspace.spawn(
            ["/bin/sh", "-c", 'exec "$@"', "sh", *argv], env=workspace.env, cwd=workspace.checkout
        )
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._errors = bytearray()
        self._running = Running(process, self._chunks.put, self._errors.extend, deadline)

    def send(self, line: bytes) -> None:
        self._running.send(line)

    def receive(self) -> bytes:
        with contextlib.suppress(queue.Empty):
            if chunk := self._chunks.get(timeout=POLL_SECONDS):
                return chunk
            if (status := self._running.wait()) == NOT_FOUND:
                raise DaisyError('QEMU is not installed. On Debian: "sudo apt-get install qemu-system-arm".')
            raise DaisyError(f"QEMU {how_it_ended(status)}.{quoted(self._errors.decode(errors='replace'))}")
        return b""

    def close(self) -> None:
        self._running.end()
