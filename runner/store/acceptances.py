"""The index of gates that somebody accepted. The results hold the lasting record."""

import msgspec

from runner.results.comparison import Gate
from runner.results.record import to_json
from runner.results.run import JobResult, RunInfo
from runner.store.database import Database

MOST_RECENT = 20


class Acceptances:
    def __init__(self, database: Database) -> None:
        self._database = database

    def index(self, result: JobResult) -> None:
        """Only where it was given: one that was carried over must not be carried further, a little worse each time."""
        info = result.run
        for benchmark in result.benchmarks:
            for gate in benchmark.gates:
                if info and gate.accepted and gate.accepted.run == info.id and not info.event.uncommitted:
                    key = (info.event.repository, info.workflow, result.partition, benchmark.name)
                    values = (*key, info.event.commit.sha, gate.name, to_json(gate))
                    self._database.query("REPLACE INTO acceptances VALUES (?, ?, ?, ?, ?, ?, ?)", *values)

    def recent(self, info: RunInfo, partition: str, benchmark: str, gate: str) -> list[tuple[str, Gate]]:
        """Each with the commit that it was given for, newest first."""
        rows = self._database.query(
            "SELECT sha, record FROM acceptances WHERE (repository, workflow, partition, benchmark, gate) "
            "= (?, ?, ?, ?, ?) ORDER BY rowid DESC LIMIT ?",
            *(info.event.repository, info.workflow, partition, benchmark, gate, MOST_RECENT),
        )
        return [(sha, msgspec.json.decode(record, type=Gate)) for sha, record in rows]
