"""Keeping a watcher's background work, which is fetching and rendering, apart from timing on its own machine.

Each kind shares a lock of its own, and waits for the other's to be free. That works across processes.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from runner.locks import is_locked, locked

PATIENCE_SECONDS = 30
"""How long a benchmark waits for background work. Work that takes longer is only waiting for the network."""
TURN_SECONDS = 10
"""How long background work that can be interrupted may keep a benchmark waiting."""


class _TurnOverError(Exception):
    pass


@contextlib.contextmanager
def timing(locks: Path, while_waiting: Callable[[], object]) -> Iterator[None]:
    """Hold off background work while one benchmark is timed. Work that is already waiting goes first."""
    until = time.monotonic() + PATIENCE_SECONDS

    def wait() -> None:
        while_waiting()
        if time.monotonic() > until:
            raise TimeoutError

    with contextlib.ExitStack() as held:
        held.enter_context(locked(locks / "timing-wanted.lock", shared=True))
        with contextlib.ExitStack() as door:
            with contextlib.suppress(TimeoutError):
                door.enter_context(locked(locks / "chores.lock", shared=False, while_waiting=wait))
            held.enter_context(locked(locks / "timing.lock", shared=True))
        yield


@contextlib.contextmanager
def background_work(locks: Path, while_waiting: Callable[[], object]) -> Iterator[None]:
    with locked(locks / "chores.lock", shared=True):
        with locked(locks / "timing.lock", shared=False, while_waiting=while_waiting):
            pass
        yield


@contextlib.contextmanager
def long_background_work(locks: Path, cancelled: Callable[[], object]) -> Iterator[Callable[[], None]]:
    """Run background work that may take longer than a benchmark waits. It must often call the yielded function.

    That call ends the block, without an error, once the work has had its turn and a benchmark is waiting.
    """
    with background_work(locks, cancelled), contextlib.suppress(_TurnOverError):
        until = time.monotonic() + TURN_SECONDS

        def check() -> None:
            cancelled()
            if time.monotonic() > until and is_locked(locks / "timing-wanted.lock"):
                raise _TurnOverError

        yield check


def is_timing(locks: Path) -> bool:
    return is_locked(locks / "timing.lock")
