"""When each scheduled workflow runs next."""

from runner.results.record import Record, to_json
from runner.store.database import Database


class Schedule(Record, kw_only=True):
    repository: str
    workflow: str
    crons: list[str]
    due: float | None
    last_sha: str | None = None
    """The commit of its last run."""


class Schedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, repository: str) -> list[Schedule]:
        return self._select("repository = ?", repository)

    def due(self, now: float) -> list[Schedule]:
        return self._select("due <= ?", now)

    def has_damaged(self, repository: str) -> bool:
        [(count,)] = self._database.query("SELECT count(*) FROM schedules WHERE repository = ?", repository)
        return len(self.of(repository)) != int(count)

    def save(self, schedule: Schedule) -> None:
        values = (schedule.repository, schedule.workflow, to_json(schedule), schedule.due)
        self._database.query("REPLACE INTO schedules VALUES (?, ?, ?, ?)", *values)

    def replace(self, repository: str, schedules: list[Schedule]) -> None:
        with self._database.transaction():
            self._database.query("DELETE FROM schedules WHERE repository = ?", repository)
            for schedule in schedules:
                self.save(schedule)

    def _select(self, condition: str, value: object) -> list[Schedule]:
        statement = f"SELECT record, workflow, repository FROM schedules WHERE {condition} ORDER BY workflow"
        remedy = "The next poll reads it from the workflow again."
        found = (
            self._database.decode(record, Schedule, f"the schedule of {workflow} in {name}", remedy)
            for record, workflow, name in self._database.query(statement, value)
        )
        return list(filter(None, found))
