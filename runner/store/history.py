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
        """A commit has one point: that of its latest run. A scheduled one gives way, since it may have no base."""
        put = "INSERT OR IGNORE" if result.run and result.run.event.kind == "schedule" else "REPLACE"
        for series, point in filter(None, (entry_of(result, benchmark) for benchmark in result.benchmarks)):
            updated = result.run.id if result.run else 0
            about = (series.name, series.repository, updated, to_json(series))
            self._database.query("REPLACE INTO series VALUES (?, ?, ?, ?)", *about)
            values = (series.name, point.depth, point.sha, to_json(point))
            self._database.query(f"{put} INTO points VALUES (?, ?, ?, ?)", *values)

    def series(self, repository: str, most: int = -1) -> list[Series]:
        """The most recently measured first."""
        statement = "SELECT about FROM series WHERE repository = ? ORDER BY updated DESC, name LIMIT ?"
        return [msgspec.json.decode(row[0], type=Series) for row in self._database.query(statement, repository, most)]

    def has(self, series: Series, commit: Commit) -> bool:
        statement = "SELECT 1 FROM points WHERE (series, depth, sha) = (?, ?, ?)"
        return bool(self._database.query(statement, series.name, commit.depth, commit.sha))

    def parts(self, series: Series, size: int) -> list[int]:
        """Each n for which it has a point of a depth from n * size up to (n + 1) * size, oldest first."""
        statement = "SELECT min(depth) FROM points WHERE series = ? AND depth >= ?"
        parts: list[int] = []
        depth = self._database.query(statement, series.name, 0)[0][0]
        while depth is not None:
            parts.append(depth // size)
            depth = self._database.query(statement, series.name, (parts[-1] + 1) * size)[0][0]
        return parts

    def latest(self, series: Series, most: int, *, from_depth: int = 0, below_depth: int = 2**62) -> list[Point]:
        """In commit order, oldest first."""
        statement = "SELECT point FROM points WHERE series = ? AND depth >= ? AND depth < ?"
        values = (series.name, from_depth, below_depth, most)
        rows = self._database.query(f"{statement} ORDER BY depth DESC, sha DESC LIMIT ?", *values)
        return [msgspec.json.decode(row[0], type=Point) for row in reversed(rows)]
