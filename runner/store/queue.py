"""Moving jobs through their states."""

import functools
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from runner.results.record import Status
from runner.results.run import JobResult, Run
from runner.store.database import Database
from runner.store.lease import is_held
from runner.store.repositories import Repositories
from runner.store.runs import Runs

MAX_STARTS = 10
GIVEN_UP = (
    f"It was cut off {MAX_STARTS} times, so it may itself be what ends the runner, as by using up the memory or the "
    'disk. Look at the machine, then "daisy runs retry".'
)

Machine = Callable[[str], tuple[str, int]]
"""Names what a partition's jobs occupy, and how many it takes at once. Partitions that get the same name take turns."""


class Queue:
    def __init__(self, database: Database, runs: Runs, repositories: Repositories, leases: Path) -> None:
        self._database = database
        self._runs = runs
        self._repositories = repositories
        self._leases = leases

    def has_free(self, machine: Machine) -> bool:
        return self._next(None, machine) is not None

    def claim(self, lease: str, machine: Machine | None = None) -> tuple[Run, int] | None:
        """Mark the next job as running under `lease`, and return its run and its position there.

        With `machine` it is a watcher's job whose machine is free; without, one that was left to this lease.
        """
        with self._database.transaction():
            if found := self._next(None if machine else lease, machine):
                statement = (
                    "UPDATE jobs SET status = 'running', lease = ?, starts = starts + 1 WHERE run = ? AND position = ?"
                )
                self._database.query(statement, lease, *found)
                return self._runs.get(found[0]), found[1]
        return None

    def has_queued(self) -> bool:
        """Tell whether any job is waiting for a watcher."""
        return self._next(None, None) is not None

    def recover(self) -> list[int]:
        """Deal with the jobs of runners that died, and return their runs. A watcher's are queued again."""
        if not self._orphans():
            return []
        with self._database.transaction():
            orphans = self._orphans()
            for run_id, position in orphans:
                run, reason = self._runs.get(run_id), self.why_cancelled(run_id)
                if reason or not run.info.event.is_watched:
                    self._end(run, position, "cancelled", reason or "The program that ran it was ended.")
                elif self._starts(run_id, position) >= MAX_STARTS:
                    self._end(run, position, "failed", GIVEN_UP)
                else:
                    statement = "UPDATE jobs SET status = 'queued', lease = NULL WHERE run = ? AND position = ?"
                    self._database.query(statement, run_id, position)
        return [run_id for run_id, _ in orphans]

    def approve(self, run: int) -> None:
        self._database.query("UPDATE jobs SET status = 'queued' WHERE run = ? AND status = 'waiting'", run)

    def end(self, run_id: int, status: Status, reason: str) -> None:
        """End the jobs that have not started, and ask those that have to stop."""
        with self._database.transaction():
            run = self._runs.get(run_id)
            statement = "UPDATE jobs SET cancel = ? WHERE run = ? AND status = 'running' AND cancel IS NULL"
            self._database.query(statement, reason, run_id)
            for position, job in enumerate(run.jobs):
                if job.status in ("waiting", "queued"):
                    self._end(run, position, status, reason)

    def why_cancelled(self, run: int) -> str | None:
        """Return the reason, if a run's running jobs were asked to stop."""
        reason: str | None = self._database.query("SELECT max(cancel) FROM jobs WHERE run = ?", run)[0][0]
        return reason

    def _next(self, lease: str | None, machine: Machine | None) -> tuple[int, int] | None:
        """Choose the next job: pull requests first, since somebody waits for them, and then the oldest.

        A watcher's jobs wait for as long as their repository's record is damaged.
        """
        running = self._database.query("SELECT partition FROM jobs WHERE status = 'running'")
        busy = Counter(machine(row[0]) for row in running) if machine else Counter()
        find = functools.cache(self._repositories.find)
        for run, position, partition, name in self._database.query(
            "SELECT run, position, partition, repository FROM jobs JOIN runs ON run = id "
            "WHERE status = 'queued' AND lease IS ? ORDER BY kind != 'pull_request', run, position",
            lease,
        ):
            if lease is None and (repository := find(name)) and repository.is_damaged:
                continue
            if machine is None:
                return run, position
            place, at_once = machine(partition)
            if busy[place, at_once] < at_once:
                return run, position
        return None

    def _starts(self, run: int, position: int) -> int:
        return int(self._database.query("SELECT starts FROM jobs WHERE run = ? AND position = ?", run, position)[0][0])

    def _orphans(self) -> list[tuple[int, int]]:
        statement = "SELECT run, position, lease FROM jobs WHERE status IN ('queued', 'running') AND lease NOT NULL"
        return [(run, at) for run, at, lease in self._database.query(statement) if not is_held(self._leases, lease)]

    def _end(self, run: Run, position: int, status: Status, reason: str) -> None:
        error, notes = (None, [reason]) if status == "skipped" else (reason, [])
        result = JobResult(
            run=run.info, partition=run.jobs[position].partition, status=status, error=error, notes=notes
        )
        self._runs.finish(run.info.id, position, result)
