"""A job's own folder, and what crashed jobs left behind."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from runner.config.home import Home
from runner.probe.host.folders import clear_away, end_steps
from runner.store.lease import Lease, is_held


@contextlib.contextmanager
def job_folder(home: Home) -> Iterator[Path]:
    """Yield a temporary folder. It is named after a lease, so that a crashed job's can be told from one in use."""
    clear_leftovers(home)
    with contextlib.closing(Lease(home.locks)) as lease:
        folder = home.work / lease.token
        folder.mkdir(parents=True, mode=0o700)
        try:
            yield folder
        finally:
            clear_away(folder)


def clear_leftovers(home: Home) -> None:
    for folder in home.work.glob("*"):
        if re.fullmatch("[0-9a-f]{16}", folder.stem) and not is_held(home.locks, folder.name):
            end_steps(folder)
            clear_away(folder)
