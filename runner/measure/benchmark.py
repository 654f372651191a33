"""From a benchmark's description to its result, whatever happens on the way."""

import contextlib
import dataclasses
from collections.abc import Iterator

import msgspec

from runner.errors import CancelledError, DaisyError, InputError, Terminated, TimedOutError, UnreachableError
from runner.measure.command import CommandSubject
from runner.measure.comparing import Against, compare
from runner.measure.conditions import record_conditions
from runner.measure.model import ModelSubject
from runner.measure.rounds import Rounds, schedule
from runner.measure.side import Side
from runner.measure.subject import PROFILED_BATCH, PROFILED_ROUNDS, Subject
from runner.measure.turns import BaseFailedError
from runner.results.benchmark import Benchmark
from runner.results.record import Status
from runner.results.run import JobResult
from runner.stats.summary import MIN_ROUNDS
from runner.workflow.spec import BenchmarkSpec

FAILURES = (DaisyError, OSError, KeyboardInterrupt)
INTERRUPTED = "Interrupted."
TERMINATED = "The runner was stopped."
BASE_FAILED = "There is no verdict, because the base failed: "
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


def measure(spec: BenchmarkSpec, side: Side, result: Benchmark, against: Against | None = None) -> None:
    """Fill in `result`. A failure stays there; only what must also end the job is raised again."""
    limited = _begin(spec, side)
    try:
        with _watching_heat(side, result), contextlib.closing(_subject(spec, limited, result)) as head:
            if against is None:
                head.prepare()
            else:
                _beside_base(head, spec, limited, against)
            if result.comparison and result.comparison.identical:  # Nothing hangs on its figure having settled.
                spec = msgspec.structs.replace(spec, measurements=spec.measurements or MIN_ROUNDS)
            if result.latency is None:
                _alone(head, spec, limited)
        result.status = "ok"
    except FAILURES as error:
        result.comparison = None
        record_failure(result, error)
        is_over = result.status == "cancelled" or (result.status == "timeout" and side.deadline.remaining <= 0)
        if is_over or isinstance(error, UnreachableError):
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
    if isinstance(result, JobResult):
        result.unreachable = isinstance(error, UnreachableError)


def _begin(spec: BenchmarkSpec, side: Side) -> Side:
    side.log.section(spec.name)
    if not spec.timeout:
        return side
    message = f'Not finished after its {spec.timeout:g} minutes. Raise its "timeout" if it needs longer.'
    return dataclasses.replace(side, deadline=side.deadline.within(spec.timeout * 60, message))


@contextlib.contextmanager
def _watching_heat(side: Side, result: Benchmark) -> Iterator[None]:
    before = side.workspace.conditions()
    yield
    record_conditions(result, before, side.workspace.conditions())


def _subject(spec: BenchmarkSpec, side: Side, result: Benchmark) -> Subject:
    if spec.model is None:
        return CommandSubject(spec.command or "", spec, side, result)
    return ModelSubject(spec.model, spec, side, result)


def _beside_base(head: Subject, spec: BenchmarkSpec, side: Side, against: Against) -> None:
    """Whatever the base does, the head is prepared afterwards, and keeps the rounds that it has taken."""
    against = dataclasses.replace(against, side=_begin(against.spec, against.side))
    with contextlib.ExitStack() as stack:
        base = None
        # It is opened first, so that its processes start while the head is prepared.
        with _noting_failure(head.result), against.turns.of_base():
            base = _subject(against.spec, against.side, not_yet_run(against.spec))
            stack.callback(base.close)
        head.prepare()
        if base:
            with _noting_failure(head.result):
                head.result.comparison = compare(head, spec, side, base, against)


@contextlib.contextmanager
def _noting_failure(result: Benchmark) -> Iterator[None]:
    try:
        yield
    except BaseFailedError as error:
        result.notes.append(f"{BASE_FAILED}{error}")


def _alone(subject: Subject, spec: BenchmarkSpec, side: Side) -> None:
    """Latency comes from plain rounds and layer times from profiled ones.

    They alternate, so that a slow minute of the machine is in both or in neither.
    """
    for index in schedule(spec, side, subject.rounds, subject.result.notes):
        subject.rounds.take(subject.start(profiled=False, paired=False), subject.batch)
        if subject.has_layers and index < PROFILED_ROUNDS:
            Rounds().take(subject.start(profiled=True, paired=False), PROFILED_BATCH)
    subject.conclude(in_full=True)
