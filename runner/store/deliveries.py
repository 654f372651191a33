"""The webhook deliveries that were acknowledged."""

import time

from runner.store.database import Database


class Deliveries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, repository: str, delivery: str, event: str) -> bool:
        """Whether it is new. When this returns, it is on disk."""
        with self._database.transaction():
            values = (repository, delivery, event, time.time())
            self._database.query("INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?, ?)", *values)
            return bool(self._database.query("SELECT changes()")[0][0])

    def latest(self) -> dict[str, float]:
        return dict(self._database.query("SELECT repository, max(received) FROM deliveries GROUP BY repository"))
