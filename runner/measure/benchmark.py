"""From a benchmark's description to its result, whatever happens on the way."""

import dataclasses

from runner.deadline import Deadline
from runner.errors import CancelledError, DaisyError, InputError, Terminated, TimedOutError
from runner.measure.command import measure_command
from runner.measure.model import measure_model
from runner.measure.side import Side
from runner.results.benchmark import Benchmark
from runner.results.record import Status
from runner.results.run import JobResult
from runner.workflow.spec import BenchmarkSpec

FAILURES = (DaisyError, OSError, KeyboardInterrupt)
INTERRUPTED = "Interrupted."
TERMINATED = "The runner was stopped."
_SIGNALS: dict[type[BaseException], str] = {KeyboardInterrupt: INTERRUPTED, Terminated: TERMINATED}


def not_yet_run(spec: BenchmarkSpec) -> Benchmark:

    return Benchmark(
        name=spec.name,
        kind="command" if spec.model is None else "model",
        status="skipped",
        notes=list(spec.notes),
        command=spec.command,
        variant_of=spec.variant_of,
        tags=spec.tags,
    )


def measure(spec: BenchmarkSpec, side: Side, result: Benchmark) -> None:
    """Fill in `result`. A failure stays there; only what must also end the job is raised again."""
    side.log.section(spec.name)
    limited = side
    if spec.timeout:
        message = f'Not finished after its {spec.timeout:g} minutes. Raise its "timeout" if it needs longer.'
        limited = dataclasses.replace(side, deadline=Deadline(spec.timeout * 60, message, outer=side.deadline))
    try:
        if spec.model is None:
            measure_command(spec.command or "", spec, limited, result)
        else:
            measure_model(spec.model, spec, limited, result)
        result.status = "ok"
    except FAILURES as error:
        record_failure(result, error)
        if result.status == "cancelled" or (result.status == "timeout" and side.deadline.remaining <= 0):
            raise


def record_failure(result: Benchmark | JobResult, error: BaseException) -> None:
    status: Status = "failed"
    if isinstance(error, TimedOutError):
        status = "timeout"
    elif isinstance(error, CancelledError | KeyboardInterrupt):
        status = "cancelled"
    result.status = status
    result.error = _SIGNALS.get(type(error)) or str(error)
    result.bad_input = isinstance(error, InputError)
