"""`mode: control`: answering a program as `perf stat --control` would, and timing only what it enables."""

import contextlib
import os
import re
import threading
import time

from .meters import Meters

ACK = b"ack\n\0"
"""The answer to a command. perf sends the NUL too, and C programs rely on it."""
_END = b"\x04"


class Control:
    def __init__(self, commands: str, answers: str, meters: Meters) -> None:
        for path in (commands, answers):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            os.mkfifo(path)
            os.chmod(path, 0o666)  # The command may become another user.
        # With both ends open here, a program may open and close its own as often as it likes.
        self._commands, self._answers = os.open(commands, os.O_RDWR), os.open(answers, os.O_RDWR | os.O_NONBLOCK)
        self._meters = meters
        self._since: float | None = None
        self.seconds, self.stretches = 0.0, 0
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self, ended: float) -> None:
        """Stop answering. A stretch that is still enabled lasts until the command `ended`."""
        os.write(self._commands, _END)
        self._thread.join()
        self._disable(ended)
        os.close(self._commands)
        os.close(self._answers)

    def _serve(self) -> None:
        pending = b""
        while _END not in pending:
            pending += os.read(self._commands, 4096)
            now, at = time.perf_counter(), 0
            for word in re.finditer(rb"enable|disable|ping", pending):
                if word[0] == b"disable":
                    self._disable(now)
                elif word[0] == b"enable" and self._since is None:
                    self._meters.start()
                    self._since, self.stretches = time.perf_counter(), self.stretches + 1
                with contextlib.suppress(BlockingIOError):  # It does not read them.
                    os.write(self._answers, ACK)
                at = word.end()
            pending = _END if _END in pending else pending[at:][-8:]

    def _disable(self, now: float) -> None:
        if self._since is not None:
            self.seconds += max(0.0, now - self._since)
            self._since = None
            self._meters.stop()
