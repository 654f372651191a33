"""A job's own folder, what crashed jobs left behind, and the cache that outlasts them."""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from runner.config.home import Home
from runner.files import remove_tree
from runner.jobs.spec import JobSpec, SideSpec
from runner.store.lease import Lease, is_held


@contextlib.contextmanager
def job_folder(home: Home) -> Iterator[Path]:
    """A folder named after a lease, so that those of crashed jobs can be told from those in use."""
    clear_leftovers(home)
    with contextlib.closing(Lease(home.locks)) as lease:
        folder = home.work / lease.token
        folder.mkdir(parents=True, mode=0o700)
        try:
            yield folder
        finally:
            remove_tree(folder)


def clear_leftovers(home: Home) -> None:
    for folder in home.work.glob("*"):
        if not is_held(home.locks, folder.name):
            _end_steps(folder)
            remove_tree(folder)


def cache_for(job: JobSpec, side: SideSpec, home: Home, throwaway: Path) -> Path:
    """The base has its own: were a build to keep its products there, both sides would time the same program."""
    if job.run is not None:
        partition = quote(job.partition, safe="").replace(".", "%2E")
        cache = home.caches / job.run.event.repository / partition / ("base" if side is job.base else "head")
        cache.mkdir(parents=True, exist_ok=True)
        os.utime(cache.parent)
        if not job.run.event.fork:
            return cache
        with contextlib.suppress(shutil.Error):  # Sockets and unreadable files are left out.
            shutil.copytree(cache, throwaway, symlinks=True)
    throwaway.mkdir(exist_ok=True)
    return throwaway


def _end_steps(folder: Path) -> None:
    """Those that outlived the runner because their keeper was killed with it. A sandbox ends with its keeper."""
    mark = os.fsencode(f"\0DAISY_DATA={folder}/")
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else []):
        with contextlib.suppress(OSError):
            if mark in b"\0" + Path("/proc", name, "environ").read_bytes():
                os.kill(int(name), signal.SIGKILL)
