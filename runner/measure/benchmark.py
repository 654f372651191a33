"""From a benchmark's description to its result, whatever happens on the way."""

import contextlib
import dataclasses
from collections.abc import Iterator

import msgspec

from runner.deadline import Deadline
from runner.errors import CancelledError, DaisyError, InputError, Terminated, TimedOutError, UnreachableError
from runner.measure.command import CommandSubject
from runner.measure.comparing import Against, compare
from runner.measure.conditions import record_conditions
from runner.measure.metrics import unavailable_notes
from runner.measure.model import ModelSubject
from runner.measure.rounds import Rounds, schedule
from runner.measure.seat import Seat, Steps
from runner.measure.side import Side
from runner.measure.subject import PROFILED_BATCH, PROFILED_ROUNDS, Subject, count_once
from runner.measure.turns import BaseFailedError, UnlikeError
from runner.results.benchmark import Benchmark
from runner.results.record import Status
from runner.results.run import JobResult
from runner.stats.summary import ROUNDS_TO_SETTLE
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
        mode=None if spec.model else spec.mode,
        variant_of=spec.variant_of,
        tags=spec.tags,
    )


def measure(spec: BenchmarkSpec, side: Side, result: Benchmark, against: Against | None, seat: Seat) -> Steps[None]:
    """Fill in `result`. A failure stays there; only what must also end the job is raised again."""
    limited = _limited(spec, side, seat)
    try:
        with _watching_heat(side, result), contextlib.closing(_subject(spec, limited, result)) as head:
            seat.figures = lambda: head.rounds.figures
            if against is None:
                head.prepare()
            else:
                yield from _beside_base(head, spec, limited, against, seat)
            if result.comparison and result.comparison.identical:  # Nothing hangs on its figure having settled.
                spec = msgspec.structs.replace(spec, measurements=spec.measurements or ROUNDS_TO_SETTLE)
            if result.latency is None:
                yield from _alone(head, spec, limited, seat)
        result.notes += unavailable_notes(result)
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


def _limited(spec: BenchmarkSpec, side: Side, seat: Seat) -> Side:
    if not spec.timeout:
        return side
    message = f'Not finished after its {spec.timeout:g} minutes. Raise its "timeout" if it needs longer.'
    own = seat.watch(side.deadline.stopwatch.read)
    return dataclasses.replace(side, deadline=Deadline(spec.timeout * 60, message, outer=side.deadline, stopwatch=own))


@contextlib.contextmanager
def _watching_heat(side: Side, result: Benchmark) -> Iterator[None]:
    before = side.workspace.conditions()
    yield
    if not result.counts:
        record_conditions(result, before, side.workspace.conditions())


def _subject(spec: BenchmarkSpec, side: Side, result: Benchmark) -> Subject:
    if spec.model is None:
        return CommandSubject(spec.command or "", spec, side, result)
    return ModelSubject(spec.model, spec, side, result)


def _beside_base(head: Subject, spec: BenchmarkSpec, side: Side, against: Against, seat: Seat) -> Steps[None]:
    """Whatever the base does, the head is prepared afterwards, and keeps the rounds that it has taken."""
    against.side.log.section(spec.name)
    theirs = msgspec.structs.replace(against.spec, profiler=spec.profiler)  # That run is not timed.
    if spec.mode == theirs.mode == "manual":  # A program's start is shared among its measurements.
        theirs.measurements = spec.measurements
    against = dataclasses.replace(against, spec=theirs, side=_limited(theirs, against.side, seat))
    with contextlib.ExitStack() as stack:
        base = None
        # It is opened first, so that its processes start while the head is prepared.
        with _noting_failure(head.result), against.turns.of_base():
            base = _subject(against.spec, against.side, not_yet_run(against.spec))
            stack.callback(base.close)
        head.prepare()
        if base:
            with _noting_failure(head.result):
                head.result.comparison = yield from compare(head, spec, side, base, against, seat)


@contextlib.contextmanager
def _noting_failure(result: Benchmark) -> Iterator[None]:
    try:
        yield
    except UnlikeError as error:
        result.notes.append(f"There is no verdict: {error}, so the two are not timed alike.")
    except BaseFailedError as error:
        result.notes.append(f"{BASE_FAILED}{error}")


def _alone(subject: Subject, spec: BenchmarkSpec, side: Side, seat: Seat) -> Steps[None]:
    """Latency comes from plain rounds and layer times from profiled ones.

    They alternate, so that a slow minute of the machine is in both or in neither.
    """
    if subject.is_counted:
        count_once(subject, in_full=True)
        return
    for index in schedule(spec, side, subject.rounds, subject.result.notes, seat):
        subject.rounds.take(subject.start(profiled=False, paired=False), subject.batch)
        if subject.has_layers and index < PROFILED_ROUNDS:
            Rounds().take(subject.start(profiled=True, paired=False), PROFILED_BATCH)
        yield from seat.give_way()
    subject.conclude(in_full=True)
