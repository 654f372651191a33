"""A claim that lasts exactly as long as the process that holds it.

It is a file lock, which the kernel lifts when the holder dies. Unlike a heartbeat it needs no thread beside a
timed job, and a crashed runner's jobs are free at once.
"""

import contextlib
import math
import os
import re
from pathlib import Path

from runner.locks import is_locked, locked
from runner.probe.host.caches import LAST_JOB


class Lease:
    def __init__(self, folder: Path) -> None:
        self.token = os.urandom(8).hex()
        self._file = folder / f"{self.token}.lease"
        self._lock = contextlib.ExitStack()
        self._lock.enter_context(locked(self._file))
        self._file.with_suffix(".since").touch()  # Trying a lock may change the times of its own file.

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._file.with_suffix(".since").replace(self._file.with_name(LAST_JOB))
        self._lock.close()
        self._file.unlink(missing_ok=True)


def is_held(folder: Path, token: str) -> bool:
    if not re.fullmatch("[0-9a-f]{16}", str(token)):  # As from a damaged row.
        return False
    file = folder / f"{token}.lease"
    if is_locked(file):
        return True
    file.with_suffix(".since").unlink(missing_ok=True)
    file.unlink(missing_ok=True)
    return False


def oldest_held(folder: Path) -> float:
    """Return when the oldest lease that is still held began, or infinity. No job has run for longer."""
    oldest = math.inf
    for file in folder.glob("*.since"):
        with contextlib.suppress(FileNotFoundError):
            if is_held(folder, file.stem):
                oldest = min(oldest, file.stat().st_mtime)
    return oldest
