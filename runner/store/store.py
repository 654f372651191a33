"""Everything under one home, opened together. Threads may share it."""

import filelock

from runner.config.home import Home
from runner.results.run import Repository
from runner.store.acceptances import Acceptances
from runner.store.access import access_to
from runner.store.blobs import Blobs
from runner.store.changes import Changes
from runner.store.database import Database, refuse_newer
from runner.store.deliveries import Deliveries
from runner.store.history import History
from runner.store.mirror import Mirror
from runner.store.outbox import Outbox
from runner.store.queue import Queue
from runner.store.repositories import Repositories
from runner.store.results import Results
from runner.store.runs import Runs
from runner.store.schedules import Schedules
from runner.store.secrets import Secrets
from runner.store.storage import Storage


class Store:
    def __init__(self, home: Home) -> None:
        refuse_newer(home.database)
        home.locks.mkdir(parents=True, exist_ok=True)
        self.home, self.database, self.results = home, Database(home.database), Results(home.results)
        self.blobs = Blobs(home.blobs)
        self.runs = Runs(self.database, self.results)
        # SQLite does not wait for another process while it turns a new database to WAL mode.
        with self.lock("database"):
            self.database.prepare(self.runs.index_results)
        self.repositories = Repositories(self.database)
        self.history, self.acceptances = History(self.database), Acceptances(self.database)
        self.queue = Queue(self.database, self.runs, home.locks)
        self.changes, self.outbox = Changes(self.database), Outbox(self.database)
        self.deliveries, self.schedules = Deliveries(self.database), Schedules(self.database)

    def repository_names(self) -> set[str]:
        """Of those that are watched or have runs."""
        return {*self.runs.page_counts(), *self.repositories.names()}

    def storage(self, repository: str) -> Storage:
        return Storage(self.database, self.blobs, repository)

    def secrets(self, repository: str) -> Secrets:
        return Secrets(self.home.secrets, repository)

    def mirror(self, repository: Repository) -> Mirror:
        return Mirror(self.home.mirrors / f"{repository.name}.git", access_to(repository))

    def lock(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self.home.locks / f"{name}.lock")

    def repository_lock(self, name: str) -> filelock.BaseFileLock:
        """Held to fetch into its mirror, or to remove that."""
        return self.lock(f"repository-{name}")

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
