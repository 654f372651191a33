"""Recording runs and looking them up."""

import time
from collections import defaultdict

import msgspec

from runner.errors import NotFoundError, listed
from runner.results.benchmark import Benchmark
from runner.results.comparison import Gate
from runner.results.record import Status, overall, to_json
from runner.results.run import Event, Headline, JobResult, JobState, Run, RunInfo
from runner.store.acceptances import Acceptances
from runner.store.database import Database
from runner.store.history import History
from runner.store.results import Results

MOST_HEADLINES = 3

_REPLACED = """EXISTS (SELECT 1 FROM runs later WHERE later.id > runs.id
    AND (later.repository, later.page, later.kind, later.ref, later.workflow)
      = (runs.repository, runs.page, runs.kind, runs.ref, runs.workflow))"""


class Runs:
    def __init__(self, database: Database, results: Results) -> None:
        self._database = database
        self._results = results
        self._history, self._acceptances = History(database), Acceptances(database)

    def add(self, event: Event, workflow: str, partitions: list[str], status: Status, lease: str | None = None) -> int:
        """With a `lease`, its jobs are left to the holder."""
        with self._database.transaction():
            run = self._insert(None, event, workflow, time.time())
            for position, partition in enumerate(partitions):
                statement = "INSERT INTO jobs (run, position, partition, status, lease) VALUES (?, ?, ?, ?, ?)"
                self._database.query(statement, run, position, partition, status, lease)
        return run

    def finish(self, run: int, position: int, result: JobResult) -> None:
        self._results.save(run, position, result)
        with self._database.transaction():
            self._index(run, position, result)

    def index_results(self) -> None:
        """Enter the results that the database does not know, as after it was lost."""
        with self._database.transaction():
            for position, result in self._results.all(but=self._is_known):
                if info := result.run:
                    if not self._database.query("SELECT 1 FROM runs WHERE id = ?", info.id):
                        self._insert(info.id, info.event, info.workflow, info.created)
                    self._index(info.id, position, result)
                    self._database.query("DELETE FROM changes WHERE reader = 'forge' AND run = ?", info.id)

    def get(self, run: int) -> Run:
        found = self._select("id = ?", run) if 0 < run < 2**63 else []
        if not found:
            raise NotFoundError(f'There is no run {run}. "daisy runs list" shows them.')
        return found[0]

    def latest(self, count: int, repository: str | None = None) -> list[Run]:
        newest = "SELECT id FROM runs WHERE repository = coalesce(?, repository) ORDER BY id DESC LIMIT ?"
        return self._select(f"id IN ({newest})", repository, count)

    def unfinished(self, repository: str | None = None) -> list[Run]:
        open_runs = "SELECT run FROM jobs WHERE status IN ('waiting', 'queued', 'running')"
        return self._select(f"id IN ({open_runs}) AND repository = coalesce(?, repository)", repository)

    def of_commit(self, repository: str, sha: str) -> list[Run]:
        """Those that were found by watching, and that no later run replaced."""
        runs = self._select("repository = ? AND page = ?", repository, sha)
        return [run for run in runs if run.info.event.is_watched and not run.replaced]

    def on_pages(self, repository: str, first: int, last: int) -> list[Run]:
        """The runs on a repository's commit pages, which are numbered from 1 as they first appear."""
        pages = "SELECT page FROM pages WHERE repository = ? AND number BETWEEN ? AND ?"
        return self._select(f"repository = ? AND page IN ({pages})", repository, repository, first, last)

    def pushes_before(self, info: RunInfo, sha: str) -> list[Run]:
        """The workflow's runs for pushes of `sha`, those to the same ref first; then its last few on that ref."""
        event = info.event
        pushes = "repository = ? AND kind = 'push' AND workflow = ?"
        of_sha = self._select(f"{pushes} AND page = ?", event.repository, info.workflow, sha)
        recent = f"SELECT id FROM runs WHERE {pushes} AND ref = ? AND id < ? AND page != ? AND data NOT NULL"
        values = (event.repository, info.workflow, event.ref, info.id, event.commit.sha)
        earlier = self._select(f"id IN ({recent} ORDER BY id DESC LIMIT 3)", *values)
        return sorted(of_sha, key=lambda run: run.info.event.ref != event.ref) + earlier

    def page_number(self, run: Run) -> int:
        statement = "SELECT number FROM pages WHERE repository = ? AND page = ?"
        return int(self._database.query(statement, run.info.event.repository, run.page)[0][0])

    def page_counts(self) -> dict[str, int]:
        """It steps from one repository to the next, where grouping would read every page."""
        names = (
            "WITH RECURSIVE names (name) AS (SELECT min(repository) FROM pages UNION ALL "
            "SELECT (SELECT min(repository) FROM pages WHERE repository > name) FROM names WHERE name NOT NULL)"
        )
        counts = "SELECT name, (SELECT max(number) FROM pages WHERE repository = name) FROM names WHERE name NOT NULL"
        return dict(self._database.query(f"{names} {counts}"))

    def _is_known(self, run: int, position: int) -> bool:
        statement = "SELECT 1 FROM jobs WHERE run = ? AND position = ?"
        return bool(self._database.query(statement, run, position))

    def _insert(self, run: int | None, event: Event, workflow: str, created: float) -> int:
        # What is not committed must never be taken for the commit's own result.
        page = f"uncommitted-{int(event.uncommitted * 1000)}" if event.uncommitted else event.commit.sha
        self._database.query(
            "INSERT INTO runs (id, repository, page, kind, ref, workflow, event, created) VALUES (?,?,?,?,?,?,?,?)",
            *(run, event.repository, page, event.kind, event.ref, workflow, to_json(event), created),
        )
        [(inserted,)] = self._database.query("SELECT last_insert_rowid()")
        number = "SELECT coalesce(max(number), 0) + 1 FROM pages WHERE repository = ?"
        statement = f"INSERT OR IGNORE INTO pages VALUES (?, ?, ({number}))"
        self._database.query(statement, event.repository, page, event.repository)
        return int(inserted)

    def _index(self, run: int, position: int, result: JobResult) -> None:
        errors = (f"{b.name}: {why}" for b in result.benchmarks if (why := b.error or _blocked(b)))
        error = result.error or next(errors, None)
        self._history.index(result)
        self._acceptances.index(result)
        self._database.query(
            "REPLACE INTO jobs (run, position, partition, status, error, headlines) VALUES (?, ?, ?, ?, ?, ?)",
            *(run, position, result.partition, result.status, error, to_json(_headlines(result))),
        )

    def _select(self, condition: str, *values: object) -> list[Run]:
        """Newest first."""
        jobs = defaultdict(list)
        rows = {}
        for *row, partition, status, error, headlines in self._database.query(
            f"SELECT id, page, workflow, event, created, {_REPLACED}, partition, status, error, headlines "
            f"FROM runs JOIN jobs ON run = id WHERE {condition} ORDER BY id DESC, position",
            *values,
        ):
            rows[row[0]] = row
            figures = msgspec.json.decode(headlines, type=list[Headline])
            jobs[row[0]].append(JobState(partition, status, error, figures))
        return [
            Run(
                RunInfo(id=run, event=msgspec.json.decode(event, type=Event), workflow=workflow, created=created),
                overall([job.status for job in jobs[run]]),
                jobs[run],
                page,
                bool(replaced),
            )
            for run, page, workflow, event, created, replaced in rows.values()
        ]


def _headlines(result: JobResult) -> list[Headline]:
    """Those that changed come first."""
    headlines = []
    for benchmark in result.benchmarks:
        if benchmark.latency:
            ratio = benchmark.comparison.ratio if benchmark.comparison else None
            seconds = benchmark.latency.median
            headlines.append(Headline(benchmark.name, seconds, benchmark.verdict, ratio, benchmark.is_estimated))
    return sorted(headlines, key=lambda headline: headline.verdict not in ("slower", "faster"))[:MOST_HEADLINES]


def _blocked(benchmark: Benchmark) -> str:
    def words(gate: Gate) -> str:
        if gate.is_limit:
            return f"outside its limit on {gate.name}"
        return f"worse than the base in {gate.metric}" if gate.metric else "slower than the base"

    return listed(words(gate) for gate in benchmark.gates if gate.blocks)
