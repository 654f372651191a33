"""The index of each benchmark's results along each branch."""

import msgspec

from runner.results.history import Point, Series, entry_of
from runner.results.record import to_json
from runner.results.run import Commit, JobResult
from runner.store.database import Database


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def index(self, result: JobResult) -> None:
        """A commit has one point: that of its latest run."""
        for series, point in filter(None, (entry_of(result, benchmark) for benchmark in result.benchmarks)):
            updated = result.run.id if result.run else 0
            about = (series.name, series.repository, updated, to_json(series))
            self._database.query("REPLACE INTO series VALUES (?, ?, ?, ?)", *about)
            values = (series.name, point.depth, point.sha, to_json(point))
            self._database.query("REPLACE INTO points VALUES (?, ?, ?, ?)", *values)

    def series(self, repository: str, most: int = -1) -> list[Series]:
        """The most recently measured first."""
        statement = "SELECT about FROM series WHERE repository = ? ORDER BY updated DESC, name LIMIT ?"
        return [msgspec.json.decode(row[0], type=Series) for row in self._database.query(statement, repository, most)]

    def has(self, series: Series, commit: Commit) -> bool:
        statement = "SELECT 1 FROM points WHERE (series, depth, sha) = (?, ?, ?)"
        return bool(self._database.query(statement, series.name, commit.depth, commit.sha))

    def count(self, series: Series, below_depth: int = 2**62) -> int:
        statement = "SELECT count(*) FROM points WHERE series = ? AND depth < ?"
        return int(self._database.query(statement, series.name, below_depth)[0][0])

    def latest(self, series: Series, most: int, *, skip: int = 0, below_depth: int = 2**62) -> list[Point]:
        """In commit order, oldest first."""
        statement = "SELECT point FROM points WHERE series = ? AND depth < ? ORDER BY depth DESC, sha DESC"
        rows = self._database.query(f"{statement} LIMIT ? OFFSET ?", series.name, below_depth, most, skip)
        return [msgspec.json.decode(row[0], type=Point) for row in reversed(rows)]
