"""A machine's locks. It runs one job at a time across processes, homes and users, or jobs would disturb each other."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from ..protocol import RefusalError

VARIABLE = "DAISY_MACHINE_LOCK"
OFF = "off"
DEFAULT = "/tmp/daisy-runner.lock"  # Not the temporary folder of the user: all users must agree on it.


def take() -> int | None:
    """Lock the machine, and return the value to give to `release`. Return None if another job has the lock."""
    path = os.environ.get(VARIABLE) or DEFAULT
    if path == OFF:
        return os.open(os.devnull, os.O_RDONLY)
    try:
        held = _open(path)
    except OSError as error:
        raise RefusalError(f"{path}: cannot lock it ({error.strerror}). Set {VARIABLE} to another file.") from None
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(held)
        return None
    return held


def release(held: int) -> None:
    os.close(held)


@contextlib.contextmanager
def holding(folder: Path, *, to_remove: bool = False) -> Iterator[None]:
    """Lock a cache folder to use an entry. With `to_remove`, raise BlockingIOError if a job holds the lock."""
    held = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB if to_remove else fcntl.LOCK_SH)
        yield
    finally:
        os.close(held)


def _open(path: str) -> int:
    """Open or create the lock file. Linux refuses O_CREAT on another user's file in /tmp, even if it exists."""
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        created = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    os.fchmod(created, 0o666)
    return created
