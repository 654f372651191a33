"""The SQLite database: the queue, the refs last seen, stored files' names, and an index of results."""

import contextlib
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from runner.errors import DaisyError, DamagedError
from runner.results.record import STORED_FORMAT
from runner.store.damage import Damage, decoded

T = TypeVar("T")

ONLY_HERE = "the watched repositories, the names of stored files, approvals and the queue"
_MIN_PAGE_BYTES = 512

_TABLES = """
CREATE TABLE repositories (name TEXT PRIMARY KEY, record BLOB NOT NULL, refs_known INTEGER NOT NULL DEFAULT 0);
CREATE TABLE pull_requests (
    repository TEXT, number INTEGER, open INTEGER NOT NULL, record BLOB NOT NULL, PRIMARY KEY (repository, number));
CREATE INDEX pull_requests_by_state ON pull_requests (repository, open);
CREATE TABLE approvals (repository TEXT, sha TEXT, PRIMARY KEY (repository, sha));
CREATE TABLE schedules (
    repository TEXT, workflow TEXT, record BLOB NOT NULL, due REAL, PRIMARY KEY (repository, workflow));
CREATE TABLE deliveries (
    repository TEXT, id TEXT, event TEXT NOT NULL, received REAL NOT NULL, PRIMARY KEY (repository, id));
CREATE TABLE outbox (
    repository TEXT, key TEXT, message BLOB NOT NULL, written REAL NOT NULL, due REAL,
    attempts INTEGER NOT NULL DEFAULT 0, error TEXT, PRIMARY KEY (repository, key));
CREATE INDEX outbox_by_due ON outbox (due);
CREATE TABLE pauses (account TEXT PRIMARY KEY, until REAL NOT NULL);
CREATE TABLE refs (repository TEXT, ref TEXT, sha TEXT NOT NULL, PRIMARY KEY (repository, ref));
CREATE TABLE files (
    repository TEXT, path TEXT, sha256 TEXT NOT NULL, size INTEGER NOT NULL, executable INTEGER NOT NULL,
    PRIMARY KEY (repository, path));
CREATE TABLE pages (
    repository TEXT, page TEXT, number INTEGER NOT NULL,
    PRIMARY KEY (repository, page), UNIQUE (repository, number));
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, repository TEXT NOT NULL, page TEXT NOT NULL,
    kind TEXT NOT NULL, ref TEXT NOT NULL, workflow TEXT NOT NULL, event BLOB NOT NULL,
    created REAL NOT NULL, data TEXT);
CREATE INDEX runs_by_page ON runs (repository, page);
CREATE TABLE jobs (
    run INTEGER REFERENCES runs, position INTEGER, partition TEXT NOT NULL, status TEXT NOT NULL,
    error TEXT, headlines BLOB NOT NULL DEFAULT '[]', lease TEXT, cancel TEXT, starts INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run, position));
CREATE INDEX jobs_by_status ON jobs (status);
CREATE INDEX runs_by_ref ON runs (repository, ref, workflow, id);
CREATE TABLE series (name TEXT PRIMARY KEY, repository TEXT NOT NULL, updated INTEGER NOT NULL, about BLOB NOT NULL);
CREATE INDEX series_by_repository ON series (repository, updated);
CREATE TABLE points (series TEXT, depth INTEGER, sha TEXT, point BLOB NOT NULL, PRIMARY KEY (series, depth, sha));
CREATE TABLE acceptances (
    repository TEXT, workflow TEXT, partition TEXT, benchmark TEXT, sha TEXT, gate TEXT, record BLOB NOT NULL,
    PRIMARY KEY (repository, workflow, partition, benchmark, sha, gate));
CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, reader TEXT, run INTEGER, UNIQUE (reader, run));
CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN {changed}; END;
CREATE TRIGGER job_moved AFTER UPDATE OF status ON jobs BEGIN {changed}; END
""".format(
    changed="REPLACE INTO changes (reader, run) VALUES ('site', new.run), ('forge', new.run), ('elsewhere', new.run)"
)


class _Connection:
    """One thread's connection. It is closed when the thread ends."""

    def __init__(self, path: Path) -> None:
        self.sqlite = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self.sqlite.text_factory = lambda text: text.decode(errors="replace")
        self.close = weakref.finalize(self, self.sqlite.close)
        self.close.atexit = False


def refuse_newer(path: Path) -> None:
    """Raise if a newer version wrote the database. Only the header is read, since opening it would write beside it."""
    if path.with_name(f"{path.name}-wal").exists():
        return  # It may be open here too, and closing any descriptor of it would lift SQLite's locks.
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if (header := file.read(64)).startswith(b"SQLite format 3"):
            _require_known(path, int.from_bytes(header[60:], "big"))


def _require_known(path: Path, found: int) -> None:
    if found > STORED_FORMAT:
        raise DaisyError(
            f"{path} has format {found}, and this version of daisy-runner reads up to {STORED_FORMAT}. "
            "Upgrade daisy-runner."
        )


class Database:
    def __init__(self, path: Path, damage: Damage) -> None:
        self._path, self._damage = path, damage
        self._own = threading.local()

    def prepare(self, fill: Callable[[], None], upgrade: Callable[[], None], *, must_exist: bool) -> bool:
        """Create or upgrade the database in one transaction, so that it is never half there.

        Returns whether it is new.
        """
        size = self._path.stat().st_size if self._path.exists() else None
        if must_exist and not size:  # Opening it would make a new one.
            raise self._lost("missing" if size is None else "empty")
        if size and size % _MIN_PAGE_BYTES:  # SQLite would fill up its last page with zeros.
            raise self._lost("damaged (it ends within a page)")
        try:
            _require_known(self._path, found := self._format())
            if must_exist and not found:
                raise self._lost("empty")
            if found < STORED_FORMAT:
                self.query("PRAGMA journal_mode = WAL")
                with self.transaction():
                    for statement in [] if found else _TABLES.split(";\n"):
                        self.query(statement)
                    (upgrade if found else fill)()
                    self.query(f"PRAGMA user_version = {STORED_FORMAT}")
        except BaseException:
            self.close()
            raise
        return not found

    def verify(self) -> None:
        """Have SQLite read the whole file."""
        if self.query("PRAGMA quick_check(1)") != [("ok",)]:
            raise self._lost("damaged (SQLite's check of it fails)")

    def decode(self, content: object, kind: type[T], what: str, remedy: str) -> T | None:
        """Read a column's record. A damaged one is reported, and gives None."""
        if (record := decoded(content, kind)) is None:
            self.report(what, remedy)
        return record

    def report(self, what: str, remedy: str) -> None:
        self._damage.report(f"{self._path}: {what} is damaged. {remedy}")

    def query(self, statement: str, *values: object) -> list[Any]:
        with self._explained():
            return self._connection.execute(statement, values).fetchall()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Run a block in a transaction that holds the write lock from the start. Inside another, it joins that one."""
        if self._connection.in_transaction:
            yield
            return
        self.query("BEGIN IMMEDIATE")
        try:
            yield
            self.query("COMMIT")
        finally:
            self._connection.rollback()

    def close(self) -> None:
        if own := vars(self._own).pop("connection", None):
            own.close()

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._own, "connection"):
            with self._explained():
                self._own.connection = _Connection(self._path)
        connection: sqlite3.Connection = self._own.connection.sqlite
        return connection

    def _lost(self, state: str) -> DamagedError:
        return DamagedError(
            f"{self._path} is {state}. It alone held {ONLY_HERE}. Stop the service and restore it from a backup, as "
            f"docs/guides/backup.md says. To go on without those, move any {self._path.name}* away and run "
            '"daisy site build", which brings back runs and histories from the results.'
        )

    def _format(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._lost(f"damaged ({error})") from error
            raise DaisyError(f"{self._path}: {error}. Check the disk's free space and the file.") from error
