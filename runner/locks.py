"""File locks between threads and processes, exclusive or shared. The kernel releases one when its holder dies."""

import contextlib
import fcntl
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

RETRY_SECONDS = 0.1


class LockTimeoutError(Exception):
    """Somebody else still held a lock when the time to wait was over."""


@contextlib.contextmanager
def locked(
    path: Path, *, shared: bool = False, timeout: float = math.inf, while_waiting: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """Hold a lock, after waiting for it for at most `timeout` seconds. `while_waiting` may raise, to give up."""
    path.parent.mkdir(parents=True, exist_ok=True)
    until = time.monotonic() + timeout
    with path.open("ab") as file:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            if time.monotonic() >= until:
                raise LockTimeoutError(path)
            while_waiting()
            time.sleep(RETRY_SECONDS)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A child that another thread is just starting has the file open too.


def is_locked(path: Path) -> bool:
    with contextlib.suppress(LockTimeoutError), locked(path, timeout=0):
        return False
    return True
