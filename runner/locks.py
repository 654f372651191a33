"""File locks that several can share. The kernel lifts one when its holder dies."""

import contextlib
import fcntl
import time
from collections.abc import Callable, Iterator
from pathlib import Path

RETRY_SECONDS = 0.1


@contextlib.contextmanager
def locked(path: Path, *, shared: bool, while_waiting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """`while_waiting` may raise, to give up."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        while True:
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                while_waiting()
                time.sleep(RETRY_SECONDS)
        yield


def is_locked(path: Path) -> bool:
    def give_up() -> None:
        raise BlockingIOError

    with contextlib.suppress(BlockingIOError), locked(path, shared=False, while_waiting=give_up):
        return False
    return True
