"""Moving jobs through their states."""

from pathlib import Path

from runner.results.record import Status
from runner.results.run import JobResult, Run
from runner.store.database import Database
from runner.store.lease import is_held
from runner.store.runs import Runs


class Queue:
    def __init__(self, database: Database, runs: Runs, leases: Path) -> None:
        self._database = database
        self._runs = runs
        self._leases = leases

    def claim(self, lease: str, *, only_own: bool = False) -> tuple[Run, int] | None:
        """The oldest queued job, as its run and its position there. It is now running under `lease`."""
        with self._database.transaction():
            for run, position in self._database.query(
                "SELECT run, position FROM jobs WHERE status = 'queued' AND lease IS ? ORDER BY run, position LIMIT 1",
                lease if only_own else None,
            ):
                statement = "UPDATE jobs SET status = 'running', lease = ? WHERE run = ? AND position = ?"
                self._database.query(statement, lease, run, position)
                return self._runs.get(run), position
        return None

    def recover(self) -> list[int]:
        """Deal with the jobs of runners that died, and return their runs. A watcher's are queued again."""
        with self._database.transaction():
            statement = "SELECT run, position, lease FROM jobs WHERE status IN ('queued', 'running') AND lease NOT NULL"
            orphans = [row for row in self._database.query(statement) if not is_held(self._leases, row[2])]
            for run_id, position, _ in orphans:
                run = self._runs.get(run_id)
                if run.info.event.kind == "manual" or self.cancel_requested(run_id):
                    self._end(run, position, "cancelled", "The program that ran it was ended.")
                else:
                    statement = "UPDATE jobs SET status = 'queued', lease = NULL WHERE run = ? AND position = ?"
                    self._database.query(statement, run_id, position)
        return [row[0] for row in orphans]

    def approve(self, run: int) -> None:
        self._database.query("UPDATE jobs SET status = 'queued' WHERE run = ? AND status = 'waiting'", run)

    def end(self, run_id: int, status: Status, reason: str) -> None:
        """End the jobs that have not started, and ask those that have to stop."""
        with self._database.transaction():
            run = self._runs.get(run_id)
            self._database.query("UPDATE jobs SET cancel = 1 WHERE run = ? AND status = 'running'", run_id)
            for position, job in enumerate(run.jobs):
                if job.status in ("waiting", "queued"):
                    self._end(run, position, status, reason)

    def cancel_requested(self, run: int) -> bool:
        return bool(self._database.query("SELECT 1 FROM jobs WHERE run = ? AND cancel", run))

    def _end(self, run: Run, position: int, status: Status, reason: str) -> None:
        error, notes = (None, [reason]) if status == "skipped" else (reason, [])
        result = JobResult(
            run=run.info, partition=run.jobs[position].partition, status=status, error=error, notes=notes
        )
        self._runs.finish(run.info.id, position, result)
