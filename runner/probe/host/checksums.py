"""Checking that a file which is named by its SHA-256 still has that content."""

import contextlib
import hashlib
import os
import time
from pathlib import Path

CHUNK_BYTES = 1 << 20
MIN_REMEMBERED_BYTES = 1_000_000
RECHECK_SECONDS = 86400
"""How long a check holds. A failing disk changes a file's content without changing its times."""


def digest(file: Path | int) -> str:
    found = hashlib.sha256()
    with open(file, "rb") as opened:
        while chunk := opened.read(CHUNK_BYTES):
            found.update(chunk)
        return found.hexdigest()


class Checks:
    """Remembers which files under a home, or under a board's folder, have passed their check."""

    def __init__(self, root: Path) -> None:
        self._folder = root / "checked"

    def is_whole(self, file: Path, *, touch: bool = False) -> bool:
        """Return whether a file matches its name's hash. With `touch`, also mark such a file as used now.

        A large file is not read again if it passed within a day and nothing has written to it since.
        """
        try:
            found = file.stat()
            checked = self._when_passed(file, found)
            if checked and not touch:
                return True
            if checked is None and digest(file) != file.name:
                return False
            if touch:
                os.utime(file)
                found = file.stat()
        except FileNotFoundError:
            return False
        if found.st_size >= MIN_REMEMBERED_BYTES:
            with contextlib.suppress(OSError):  # On a full disk, the file is only read more often.
                self._folder.mkdir(exist_ok=True)
                self._record(file).write_bytes(_identity(found))
                os.utime(self._record(file), (checked or time.time(),) * 2)
        return True

    def forget(self, file: Path) -> None:
        self._record(file).unlink(missing_ok=True)

    def forget_old(self) -> None:
        for record in self._folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - record.stat().st_mtime >= RECHECK_SECONDS:
                    record.unlink()

    def _record(self, file: Path) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(file)).hexdigest()

    def _when_passed(self, file: Path, found: os.stat_result) -> float | None:
        """Return when the file passed its check, or None if that check no longer holds."""
        with contextlib.suppress(FileNotFoundError):
            checked = (record := self._record(file)).stat().st_mtime
            if record.read_bytes() == _identity(found) and time.time() - checked < RECHECK_SECONDS:
                return checked
        return None


def _identity(found: os.stat_result) -> bytes:
    """Identify a version of a file. Every write moves its ctime, and no program can set that back."""
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}".encode()
