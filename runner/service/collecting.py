"""`daisy gc`: removing what is old and that nothing refers to."""

import time
from collections.abc import Iterator
from pathlib import Path

from runner.config.settings import Retention
from runner.files import remove_tree
from runner.jobs.folders import clear_leftovers
from runner.results.record import FORMAT, Record
from runner.service.publishing import Edition, own_site
from runner.store import pruning
from runner.store.store import Store

DAY = 86400


class Collected(Record, kw_only=True):
    format: int = FORMAT
    dry_run: bool
    runs: list[int] = []
    blobs: int = 0
    caches: int = 0
    bytes: int = 0


def collect(store: Store, retention: Retention, *, dry_run: bool) -> Collected:
    now, home, done = time.time(), store.home, Collected(dry_run=dry_run)
    before = now - retention.days * DAY
    history_before = None if retention.history_days is None else now - retention.history_days * DAY

    def remove(paths: list[Path]) -> int:
        for path in paths:
            done.bytes += _size(path)
            if not dry_run:
                _remove(path)
        return len(paths)

    with store.lock("elsewhere"), store.lock("site"):
        with store.database.transaction():
            pages = pruning.expired_pages(store, before, history_before)
            if not dry_run:
                pruning.forget(store, pages, before)
        done.runs = sorted(run for runs in pages.values() for run in runs)
        remove([home.results / str(run) for run in done.runs])
        remove(list(_files_of(store, pages)))
        if pages and not dry_run:
            remove([home.published])
            _write_lists_again(store, {name for name, _ in pages})
    remove([path for path in (*home.made.glob("*"), *home.profiles.glob("models/*")) if _is_older(path, before)])
    with pruning.unused_blobs(store, set(done.runs)) as blobs:
        done.blobs = remove(blobs)
        remove([copy for blob in blobs if (copy := home.site / "models" / blob.name).exists()])
    busy = {run.info.event.repository for run in store.runs.unfinished()}
    done.caches = remove([f for f in home.caches.glob("*/*") if f.parent.name not in busy and _is_older(f, before)])
    remove([file for file in home.profiles.glob("*") if file.is_file() and _is_older(file, before)])
    for mirror in _mirrors_left_behind(store):
        remove([mirror])
    cut_off = (*home.site.rglob(".*.partial"), *home.results.glob("*/.*.partial"), *home.mirrors.glob(".*.partial"))
    remove([path for path in cut_off if _is_older(path, now - DAY)])
    if not dry_run:
        clear_leftovers(home)
    return done


def _files_of(store: Store, pages: dict[pruning.Page, list[int]]) -> Iterator[Path]:
    for name in {name for name, _ in pages}:
        folder = store.home.site / "repositories" / name
        own = {page: runs for (other, page), runs in pages.items() if other == name}
        numbers = {str(run) for runs in own.values() for run in runs}
        yield from (folder / "commits" / f"{page}.html" for page in own)
        yield from (file for file in folder.glob("runs/*") if file.name.replace(".", "-").split("-")[0] in numbers)


def _mirrors_left_behind(store: Store) -> Iterator[Path]:
    """By a removal that was cut off, or that a fetch overtook. Each is given while its repository is locked."""
    watched = store.repositories.names()
    for mirror in [folder for folder in store.home.mirrors.glob("*.git") if folder.stem not in watched]:
        with store.repository_lock(mirror.stem):
            if store.repositories.find(mirror.stem) is None:
                yield mirror


def _write_lists_again(store: Store, names: set[str]) -> None:
    """Every page is written to a new file, so those that are still the same file afterwards have no more use."""
    patterns = ("index.html", "commits-*.html", "history/*", "badges/*")
    folders = [store.home.site / "repositories" / name for name in names]
    old = {file: file.stat() for folder in folders for pattern in patterns for file in folder.glob(pattern)}
    Edition(store, own_site(store)).write_all()
    for file, then in old.items():
        if (file.stat().st_ino, file.stat().st_mtime_ns) == (then.st_ino, then.st_mtime_ns):
            file.unlink()


def _is_older(path: Path, moment: float) -> bool:
    try:
        return path.lstat().st_mtime < moment
    except FileNotFoundError:  # The service has finished writing it since it was listed.
        return False


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.lstat().st_size for file in files if file.is_file())
