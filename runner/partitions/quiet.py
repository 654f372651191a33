"""Keeping a watcher's chores, which are fetching and rendering, apart from timing on its own machine.

Each kind shares a lock of its own, and waits for the other's to be free. That works across processes.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from runner.locks import is_locked, locked

PATIENCE_SECONDS = 30
"""A chore that takes longer is waiting for the network, and no longer holds up a benchmark."""


@contextlib.contextmanager
def timing(locks: Path, while_waiting: Callable[[], object]) -> Iterator[None]:
    """Around one benchmark. Chores that are waiting go first."""
    until = time.monotonic() + PATIENCE_SECONDS

    def wait() -> None:
        while_waiting()
        if time.monotonic() > until:
            raise TimeoutError

    with contextlib.ExitStack() as held:
        with contextlib.ExitStack() as door:
            with contextlib.suppress(TimeoutError):
                door.enter_context(locked(locks / "chores.lock", shared=False, while_waiting=wait))
            held.enter_context(locked(locks / "timing.lock", shared=True))
        yield


@contextlib.contextmanager
def chore(locks: Path, while_waiting: Callable[[], object]) -> Iterator[None]:
    with locked(locks / "chores.lock", shared=True):
        with locked(locks / "timing.lock", shared=False, while_waiting=while_waiting):
            pass
        yield


def is_timing(locks: Path) -> bool:
    return is_locked(locks / "timing.lock")
