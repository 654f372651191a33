"""Finding what nothing refers to any more, and taking it out of the store."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from runner.errors import DaisyError
from runner.results.correctness import Quantization
from runner.results.history import Series
from runner.results.model import StoredFile
from runner.results.record import Record
from runner.store.made import Made
from runner.store.mirror import HEADS
from runner.store.store import Store

Page = tuple[str, str]
"""A repository, and a commit with all its runs."""

# A branch's next push is compared with the storage that its last run saw.
_REFERRED_TO = """
SELECT repository, sha FROM refs WHERE ref LIKE 'refs/heads/%' OR ref LIKE 'refs/tags/%'
UNION SELECT repository, sha FROM acceptances
UNION SELECT repository, page FROM runs WHERE id IN (
    SELECT max(id) FROM runs JOIN refs USING (repository, ref) WHERE data NOT NULL AND kind = 'push'
    GROUP BY repository, ref, workflow)
"""


class _Made(Record):
    quantization: Quantization | None = None


class _Seen(Record):
    data: list[StoredFile] = []
    benchmarks: list[_Made] = []


def expired_pages(store: Store, before: float, history_before: float | None) -> dict[Page, list[int]]:
    """Each with its runs."""
    query = store.database.query
    kept: set[Page] = set(query(_REFERRED_TO))
    for run in store.runs.unfinished():
        event = run.info.event
        kept |= {(event.repository, run.page), (event.repository, event.before or "")}
    for repository in store.repositories.all():
        pulls = store.repositories.pull_requests(repository.name).values()
        kept |= {(repository.name, pull.sha) for pull in pulls if pull.open}
    charted, expired = set(_in_a_history(store)), {}
    statement = "SELECT repository, page, max(created), group_concat(id) FROM runs GROUP BY repository, page"
    for name, page, newest, runs in query(statement):
        limit = min(before, history_before or 0) if (name, page) in charted else before
        if newest < limit and (name, page) not in kept:
            expired[name, page] = [int(run) for run in runs.split(",")]
    return expired


def forget(store: Store, pages: dict[Page, list[int]], before: float) -> None:
    """Also the record of webhooks and of sent messages from `before`. Call it in a transaction."""
    query = store.database.query
    for (name, page), runs in pages.items():
        for run in runs:
            for table, column in (("jobs", "run"), ("changes", "run"), ("runs", "id")):
                query(f"DELETE FROM {table} WHERE {column} = ?", run)
        query("DELETE FROM pages WHERE repository = ? AND page = ?", name, page)
    query("DELETE FROM points WHERE (SELECT repository, sha FROM series WHERE name = series) NOT IN "
          "(SELECT repository, page FROM pages)")  # fmt: skip
    store.history.forget_empty()
    for name in {name for name, _ in pages}:
        left = query("SELECT page FROM pages WHERE repository = ? ORDER BY number", name)
        for number, (page,) in enumerate(left, start=1):
            query("UPDATE pages SET number = ? WHERE repository = ? AND page = ?", number, name, page)
    query("DELETE FROM deliveries WHERE received < ?", before)
    query("DELETE FROM outbox WHERE due IS NULL AND written < ?", before)


@contextlib.contextmanager
def unused_blobs(store: Store, without_runs: set[int]) -> Iterator[list[Path]]:
    """Those that neither a storage nor a run has. Nothing can start to use one while the block lasts."""
    blobs, left_out, wanted = store.blobs, set(map(str, without_runs)), set()
    for file in store.home.results.glob("[0-9]*/[0-9]*.json"):  # They outlast the database.
        if file.parent.name not in left_out:
            with contextlib.suppress(msgspec.MsgspecError):
                seen = msgspec.json.decode(file.read_bytes(), type=_Seen)
                made = (each.quantization.file for each in seen.benchmarks if each.quantization)
                wanted |= {each.sha256 for each in (*seen.data, *made) if each}
    with blobs.sweeping(), store.database.transaction():
        wanted |= Made(store.home).blobs()
        wanted |= {row[0] for row in store.database.query("SELECT sha256 FROM files")}
        manifests = store.database.query("SELECT id, data FROM runs WHERE data NOT NULL")
        for manifest in {manifest for run, manifest in manifests if run not in without_runs}:
            wanted |= {manifest, *(each.sha256 for each in _listed_in(blobs.path(manifest)))}
        yield blobs.other_than(wanted)


def _listed_in(manifest: Path) -> list[StoredFile]:
    try:
        return msgspec.json.decode(manifest.read_bytes(), type=list[StoredFile])
    except (FileNotFoundError, msgspec.MsgspecError):
        raise DaisyError(
            f"{manifest}, which lists a run's files, is missing or damaged, so no stored file was removed. "
            "Restore it from a backup."
        ) from None


def _in_a_history(store: Store) -> Iterator[Page]:
    """Of a branch that exists, or may: nothing is known of the branches of a repository that is not watched."""
    for name, about in store.database.query("SELECT name, about FROM series"):
        series = msgspec.json.decode(about, type=Series)
        watched = store.repositories.find(series.repository)
        if not (watched and watched.polled) or store.repositories.tip(watched.name, HEADS + series.branch):
            for (sha,) in store.database.query("SELECT sha FROM points WHERE series = ?", name):
                yield series.repository, sha
