"""Everything under one home, opened together."""

import filelock

from runner.config.home import Home
from runner.results.run import Repository
from runner.store.acceptances import Acceptances
from runner.store.blobs import Blobs
from runner.store.database import Database
from runner.store.history import History
from runner.store.mirror import Mirror
from runner.store.queue import Queue
from runner.store.repositories import Repositories
from runner.store.results import Results
from runner.store.runs import Runs
from runner.store.storage import Storage


class Store:
    def __init__(self, home: Home) -> None:
        home.locks.mkdir(parents=True, exist_ok=True)
        self.home = home
        # SQLite does not wait for another process while it turns a new database to WAL mode.
        with self.lock("database"):
            self.database = Database(home.database)
            self.results = Results(home.results)
            self.runs = Runs(self.database, self.results)
            if self.database.is_new:
                self.runs.index_results()
        self.repositories = Repositories(self.database)
        self.history, self.acceptances = History(self.database), Acceptances(self.database)
        self.queue = Queue(self.database, self.runs, home.locks)

    def storage(self, repository: str) -> Storage:
        return Storage(self.database, Blobs(self.home.blobs), repository)

    def mirror(self, repository: Repository) -> Mirror:
        return Mirror(self.home.mirrors / f"{repository.name}.git", repository.url)

    def lock(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self.home.locks / f"{name}.lock")

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
