"""Results without anything that a step printed."""

import os

from runner.errors import without_output
from runner.results.benchmark import Benchmark
from runner.results.run import JobResult, RunResults


def without_logs(results: RunResults) -> RunResults:
    """Drop the logs, and the lines that errors and notes quote from them. This changes the given jobs."""
    for job in results.jobs:
        parts: list[JobResult | Benchmark] = [job, *job.benchmarks]
        for part in parts:
            part.error = part.error and without_output(part.error)
            part.notes = [without_output(note) for note in part.notes]
    return RunResults(results.run, results.jobs, [os.devnull] * len(results.logs))
