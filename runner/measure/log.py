"""A job's log."""

import threading
from typing import IO

from runner.masking import Mask
from runner.partitions.running import quoted

HEAD_BYTES = 1_000_000
TAIL_BYTES = 64_000


class Log:
    """Keeps the start and the end of each section, so endless output fills neither memory nor disk."""

    def __init__(self, file: IO[bytes], mask: Mask | None = None) -> None:
        self._file = file
        self._mask, self._held = mask or Mask(), b""
        self._lock = threading.Lock()
        self._size = 0
        self._tail = b""
        self._quotable = 0

    def section(self, title: str) -> None:
        self.end_section()
        self._file.write(f"==> {title}\n".encode(errors="replace"))
        self._file.flush()

    def write(self, chunk: bytes) -> None:
        with self._lock:
            masked, self._held = self._mask.split(self._held + chunk)
            self._keep(masked)

    def reset_quote(self) -> None:
        """Keep what was written so far out of the lines that a later error quotes."""
        with self._lock:
            self._quotable = 0

    def append(self, title: str, content: bytes) -> None:
        """Add another log as a section. It is written whole, since it has been cut to size already."""
        self.section(title)
        self._file.write(content)

    def last_lines(self) -> str:
        """Return the end of this section's output, to follow an error's first sentence."""
        with self._lock:
            return quoted(
                (self._tail[max(0, len(self._tail) - self._quotable) :] + self._mask.last(self._held)).decode(
                    errors="replace"
                )
            )

    def end_section(self) -> None:
        with self._lock:
            self._keep(self._mask.last(self._held))
            unwritten = self._size - HEAD_BYTES
            if unwritten > TAIL_BYTES:
                self._file.write(f"\n[{unwritten - TAIL_BYTES:,} bytes of output left out]\n".encode())
            if unwritten > 0:
                self._file.write(self._tail[-unwritten:])
            if self._tail and not self._tail.endswith(b"\n"):
                self._file.write(b"\n")
            self._file.flush()
            self._size, self._tail, self._held = 0, b"", b""

    def _keep(self, chunk: bytes) -> None:
        if self._size < HEAD_BYTES:
            self._file.write(chunk[: HEAD_BYTES - self._size])
            self._file.flush()
        self._size += len(chunk)
        self._quotable += len(chunk)
        self._tail = (self._tail + chunk)[-TAIL_BYTES:]
