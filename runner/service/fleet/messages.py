"""What a worker and the service tell each other."""

from runner.jobs.spec import JobSpec
from runner.results.record import Record
from runner.results.run import JobResult

API = "/api/fleet"


class Welcome(Record, kw_only=True):
    version: str
    partitions: list[str]
    temporal: str
    namespace: str


class Order(Record, kw_only=True):
    version: str
    job: JobSpec
    secrets: dict[str, str]
    sizes: dict[str, int]
    """Of every file that the job needs, by its hash."""


class News(Record, kw_only=True):
    worker: str
    attempt: int
    progress: str
    log_from: int
    log: bytes


class Answer(Record):
    cancelled: str | None
    """Why the job must stop."""


class Outcome(Record, kw_only=True):
    attempt: int
    result: JobResult
