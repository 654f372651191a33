"""A claim that lasts exactly as long as the process that holds it.

It is a file lock, which the kernel lifts when the holder dies. Unlike a heartbeat it needs no thread beside a
timed job, and a crashed runner's jobs are free at once.
"""

import os
from pathlib import Path

import filelock


class Lease:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.token = os.urandom(8).hex()
        self._file = folder / f"{self.token}.lease"
        self._lock = filelock.FileLock(self._file, thread_local=False)
        self._lock.acquire()

    def close(self) -> None:
        self._lock.release()
        self._file.unlink(missing_ok=True)


def is_held(folder: Path, token: str) -> bool:
    file = folder / f"{token}.lease"
    try:
        with filelock.FileLock(file, timeout=0):
            pass
    except filelock.Timeout:
        return True
    file.unlink(missing_ok=True)
    return False
