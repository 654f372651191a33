"""Messages on their way out. Each has a key, and only the newest of a key is sent."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from runner.forges.api import RateLimitedError
from runner.results.feedback import Message
from runner.results.record import to_json
from runner.store.changes import Changes
from runner.store.database import Database


@dataclass(frozen=True)
class OutboxEntry:
    repository: str
    key: str
    message: Message
    written: float
    attempts: int


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, repository: str, key: str, message: Message, *, once: bool = False) -> None:
        """Queue a message, unless it equals the last one of its key. With `once`, a key is sent only one time."""
        self._database.query(
            "INSERT INTO outbox (repository, key, message, written, due) VALUES (?, ?, ?, ?, 0) "
            "ON CONFLICT (repository, key) DO UPDATE SET message = excluded.message, written = excluded.written, "
            "due = coalesce(due, 0) WHERE message != excluded.message AND NOT ?",
            *(repository, key, to_json(message), time.time(), once),
        )

    def due(self) -> Iterator[OutboxEntry]:
        statement = "SELECT repository, key, message, written, attempts FROM outbox WHERE due <= ?"
        for repository, key, message, *rest in self._database.query(f"{statement} ORDER BY due, written", time.time()):
            if found := self._message(repository, key, message):
                yield OutboxEntry(repository, key, found, *rest)
            else:
                with self._database.transaction():
                    self._database.query("DELETE FROM outbox WHERE repository = ? AND key = ?", repository, key)
                    Changes(self._database).report_recent(repository)

    def damaged(self) -> list[int]:
        """Report the damaged messages that are still to be sent, and return their rows."""
        rows = self._database.query("SELECT rowid, repository, key, message FROM outbox WHERE due NOT NULL")
        return [row for row, *columns in rows if self._message(*columns) is None]

    def has_due(self) -> bool:
        return bool(self._database.query("SELECT 1 FROM outbox WHERE due <= ? LIMIT 1", time.time()))

    def settle(self, entry: OutboxEntry, error: str | None = None, *, again_at: float | None = None) -> None:
        """Record that a message was sent; or that it failed, for good or until `again_at`."""
        self._database.query(
            "UPDATE outbox SET due = ?, attempts = ?, error = ? WHERE repository = ? AND key = ?",
            *(again_at, entry.attempts + 1 if again_at else 0, error, entry.repository, entry.key),
        )

    def retry_now(self) -> None:
        self._database.query("UPDATE outbox SET due = 0 WHERE due > 0")

    def waiting(self) -> dict[str, tuple[int, str | None]]:
        """Return, by repository, how many messages are not sent yet, and why."""
        statement = "SELECT repository, count(*), max(error) FROM outbox WHERE due NOT NULL GROUP BY repository"
        return {name: (count, error) for name, count, error in self._database.query(statement)}

    @contextlib.contextmanager
    def within_limit(self, account: str) -> Iterator[None]:
        """Run a block of requests, unless the account is rate limited. Polling shares this, and a restart keeps it."""
        statement = "SELECT until FROM pauses WHERE account = ? AND until > ?"
        if rows := self._database.query(statement, account, time.time()):
            raise RateLimitedError(account, rows[0][0])
        try:
            yield
        except RateLimitedError as error:
            self._database.query("REPLACE INTO pauses VALUES (?, ?)", account, error.until)
            raise RateLimitedError(account, error.until) from None

    def _message(self, repository: str, key: str, record: object) -> Message | None:
        what, remedy = f'the message "{key}" of {repository}', "The watcher writes it again."
        return self._database.decode(record, cast(type[Message], Message), what, remedy)
