"""The webhook deliveries that were acknowledged."""

import time

from runner.store.database import Database


class Deliveries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, deliveries: list[tuple[str, str, str]]) -> list[bool]:
        """Each is a repository, an id and an event. Returns which are new. By then they are on disk."""
        new = []
        with self._database.transaction():
            for delivery in deliveries:
                self._database.query("INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?, ?)", *delivery, time.time())
                new.append(bool(self._database.query("SELECT changes()")[0][0]))
        return new

    def latest(self) -> dict[str, float]:
        return dict(self._database.query("SELECT repository, max(received) FROM deliveries GROUP BY repository"))
