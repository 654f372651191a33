"""Executing one job."""

import time

from runner import __version__
from runner.config.settings import LOCAL
from runner.errors import CancelledError, listed
from runner.jobs.sides import open_side
from runner.jobs.spec import JobContext, JobSpec
from runner.measure.benchmark import FAILURES, measure, not_yet_run, record_failure
from runner.partitions.machine_lock import machine_lock
from runner.results.record import overall
from runner.results.run import JobResult


def execute(job: JobSpec, context: JobContext) -> JobResult:
    """Always returns a result: after a failure, a timeout or Ctrl-C it holds the benchmarks that finished."""
    workflow, started = job.workflow, time.time()
    result = JobResult(
        run=job.run,
        partition=job.partition,
        status="running",
        notes=[*_partition_notes(job, context), *workflow.notes],
        started=started,
        versions={"daisy-runner": __version__},
        data=job.data,
        benchmarks=[not_yet_run(spec) for spec in workflow.benchmarks],
    )
    try:
        partition = context.settings.partition(job.partition)
        with machine_lock(lambda: _wait(context)), open_side(job, partition, context, result) as side:
            if workflow.build:
                side.build(workflow.build)
            for spec, benchmark in zip(workflow.benchmarks, result.benchmarks, strict=True):
                measure(spec, side, benchmark)
        result.status = overall([benchmark.status for benchmark in result.benchmarks])
    except FAILURES as error:
        record_failure(result, error)
    result.seconds = time.time() - started
    return result


def _wait(context: JobContext) -> None:
    context.progress("waiting for another job on this machine to end")
    if context.cancelled():
        raise CancelledError("Cancelled on request.")


def _partition_notes(job: JobSpec, context: JobContext) -> list[str]:
    if context.settings.partitions or job.run is None:
        return []
    asked = [name for name in job.workflow.partitions if name != LOCAL]
    instead = f", not on {listed(asked)}" if asked else ""
    return [f'No partitions are configured, so this ran on the runner\'s own machine as "{LOCAL}"{instead}.']
