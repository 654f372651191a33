"""Executing a job here or, for a fleet, elsewhere."""

from runner.errors import require_extra
from runner.jobs.execute import execute
from runner.jobs.spec import JobContext, JobSpec
from runner.results.run import JobResult


def execute_anywhere(job: JobSpec, context: JobContext) -> JobResult:
    partition = context.settings.partitions.get(job.partition)
    if partition is None or partition.kind != "fleet":
        return execute(job, context)
    require_temporal()
    from runner.service.fleet.dispatch import dispatch

    return dispatch(job, context)


def require_temporal() -> None:
    require_extra("fleet", "temporalio", "A fleet")
