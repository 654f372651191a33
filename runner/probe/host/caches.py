"""What a machine keeps only to save time, and removing the least recently used of it.

A job marks what it uses by its time of modification. The mark and a removal exclude each other by a lock.
"""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from .checksums import Checks
from .lock import holding
from .trees import remove_tree

LOW_WATER = 0.8
"""The share of the limit that is left after a removal, so that not every job causes one."""
LAST_JOB = "last-job"
"""A file that is as old as the last job."""


class Entry(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def used(self) -> float: ...


E = TypeVar("E", bound=Entry)


@dataclass(frozen=True)
class Cached:
    """A file or a folder."""

    path: Path
    size: int
    used: float
    guard: Path
    """The folder that a job locks while it starts to use this entry."""

    def remove(self) -> bool:
        """Remove the entry. Return False instead if a job has used it since it was found."""
        aside = self.path.with_name(f".{os.urandom(6).hex()}.partial")  # No job may find half of it.
        try:
            with holding(self.guard, to_remove=True):
                if self.path.lstat().st_mtime > self.used:
                    return False
                self.path.rename(aside)
        except (BlockingIOError, FileNotFoundError):
            return False
        remove_path(aside)
        return True


def find(root: Path, check: Callable[[], object] = lambda: None) -> Iterator[Cached]:
    """Yield the steps' caches, conda environments and files that were sent here. `check` may raise to give up."""
    environments = (path for path in root.glob("environments/*") if not path.is_symlink())
    sent = (path for path in root.glob("files/*") if re.fullmatch(r"[0-9a-f]{64}|.+\.partial", path.name))
    for path in (*root.glob("caches/*/*"), *environments, *sent):
        with contextlib.suppress(FileNotFoundError):
            yield Cached(path, size_of(path, check), path.lstat().st_mtime, path.parent)


def choose(entries: Iterable[E], max_bytes: float, in_use_since: float, unused_since: float = 0) -> list[E]:
    """Choose what to remove: all that is unused since `unused_since` and, above the limit, the least recently used."""
    ordered = sorted(entries, key=lambda entry: entry.used)
    total = sum(entry.size for entry in ordered)
    target = LOW_WATER * max_bytes if total > max_bytes else total
    chosen = []
    for entry in ordered:
        if entry.used >= in_use_since or (total <= target and entry.used >= unused_since):
            break
        chosen.append(entry)
        total -= entry.size
    return chosen


def last_job_began(folder: Path) -> float:
    """Return when the last job began. What it used is kept even above the limit, or it would be fetched every time."""
    with contextlib.suppress(FileNotFoundError):
        return (folder / LAST_JOB).stat().st_mtime
    return math.inf


def trim_board(root: str, max_bytes: float) -> None:
    """Trim a board's caches, unless another job has a folder there. Call this before the job uses anything."""
    if sum(not folder.suffix for folder in Path(root).glob("work/[!.]*")) <= 1:
        for cached in choose(find(Path(root)), max_bytes, last_job_began(Path(root))):
            cached.remove()
    Checks(Path(root)).forget_old()
    with contextlib.suppress(OSError):  # A full disk is reported when the job's files do not fit.
        Path(root, LAST_JOB).touch()


def size_of(path: Path, check: Callable[[], object] = lambda: None) -> int:
    """Return the size of a file, or of the files below a folder. Links are not followed."""
    total = 0
    is_folder = path.is_dir() and not path.is_symlink()
    for folder, _, names in os.walk(path) if is_folder else [(str(path.parent), [], [path.name])]:
        check()
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_size
    return total


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)
