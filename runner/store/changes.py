"""The runs whose state changed, kept for each of their readers until it has caught up.

The database enters them itself, in the transaction of the change, so no crash can leave a page or a status stale.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from runner.store.database import Database

Reader = Literal["site", "forge", "elsewhere"]
"""The home's own site, the forge's statuses, and the deployed site. The database stores these names."""
RECENT_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Change:
    id: int
    run: int


class Changes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def pending(self, reader: Reader) -> list[Change]:
        rows = self._database.query("SELECT id, run FROM changes WHERE reader = ? ORDER BY id", reader)
        return [Change(*row) for row in rows]

    def again(self, reader: Reader, run: int) -> None:
        """Mark a run as changed for one reader, because something else that this reader shows has changed."""
        self._database.query("REPLACE INTO changes (reader, run) VALUES (?, ?)", reader, run)

    def report_recent(self, repository: str) -> None:
        """Have the messages about a repository's recent runs made again, since some may have been lost."""
        statement = "SELECT id FROM runs WHERE repository = ? AND created > ? ORDER BY id"
        for (run,) in self._database.query(statement, repository, time.time() - RECENT_SECONDS):
            self.again("forge", run)

    def moved(self, repository: str, refs: Iterable[str]) -> None:
        """Mark as stale the pages that show the tips of refs that moved without getting a run."""
        statement = "SELECT max(id) FROM runs WHERE repository = ? AND ref = ? AND kind != 'manual'"
        for ref in refs:
            if run := self._database.query(statement, repository, ref)[0][0]:
                self.again("site", run)
                self.again("elsewhere", run)

    def done(self, changes: list[Change]) -> None:
        """Forget changes that a reader has handled. A run that has changed again since stays pending."""
        if changes:
            with self._database.transaction():
                for change in changes:
                    self._database.query("DELETE FROM changes WHERE id = ?", change.id)
