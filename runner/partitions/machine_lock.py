"""One job at a time on this machine, across processes and homes: two would time each other."""

import contextlib
import os
from collections.abc import Callable, Iterator

import filelock

from runner.config.settings import Settings
from runner.deadline import POLL_SECONDS
from runner.errors import DaisyError

VARIABLE = "DAISY_MACHINE_LOCK"
OFF = "off"
DEFAULT = "/tmp/daisy-runner.lock"  # Not the temporary folder of the user: all users must agree on it.


def machine_of(settings: Settings, partition: str) -> str:
    """What a partition's jobs occupy. Without the lock, even this machine's partitions work side by side."""
    is_here = partition in settings.partitions and os.environ.get(VARIABLE) != OFF
    return "this machine" if is_here else f"partition {partition}"


@contextlib.contextmanager
def machine_lock(while_waiting: Callable[[], None]) -> Iterator[None]:
    """Steps get VARIABLE set to OFF, so one that calls `daisy` works under its job's lock."""
    path = os.environ.get(VARIABLE) or DEFAULT
    if path == OFF:
        yield
        return
    lock = filelock.FileLock(path, mode=0o666)
    while True:
        try:
            lock.acquire(timeout=POLL_SECONDS)
            break
        except filelock.Timeout:
            while_waiting()
        except OSError as error:
            raise DaisyError(f"{path}: cannot lock it ({error.strerror}). Set {VARIABLE} to another file.") from None
    try:
        yield
    finally:
        lock.release()
