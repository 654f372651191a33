"""Identifying a vendor's tools, and capturing what its native code prints."""

import contextlib
import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator

MAX_PRINTED = 4_000_000


def tool_files(folder: str) -> list[object]:
    """List a folder's files with their sizes and times, to tell one installation of a compiler from another."""
    files = sorted(entry.path for entry in os.scandir(folder) if entry.is_file())
    return [[file, os.path.getsize(file), int(os.path.getmtime(file))] for file in files]


@contextlib.contextmanager
def capturing(stream: int = 1) -> Iterator[list[str]]:
    """Capture a stream, and then pass it on to the log. The other stream is not held back, in case of a crash."""
    printed: list[str] = []
    with tempfile.TemporaryFile() as file:
        sys.stdout.flush()
        log = os.dup(stream)
        os.dup2(file.fileno(), stream)
        try:
            yield printed
        finally:
            sys.stdout.flush()
            ctypes.CDLL(None).fflush(None)
            os.dup2(log, stream)
            os.close(log)
            file.seek(0)
            printed.append(file.read(MAX_PRINTED).decode(errors="replace"))
            print(printed[0], end="", flush=True)
