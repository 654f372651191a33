"""From a benchmark's description to its result, whatever happens on the way."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator

import msgspec

from runner.deadline import Deadline
from runner.errors import CancelledError, DaisyError, InputError, Terminated, TimedOutError, UnreachableError
from runner.gates.outputs import weigh_own_inputs
from runner.measure.attempts import Attempt, attempts
from runner.measure.command import CommandSubject
from runner.measure.comparing import Against, classes_file, compare, input_files, recipe
from runner.measure.conditions import record_conditions
from runner.measure.metrics import unavailable_notes
from runner.measure.model import ModelSubject
from runner.measure.rounds import Rounds, schedule
from runner.measure.seat import Seat, Steps
from runner.measure.side import HeadsWork, Side
from runner.measure.subject import PROFILED_BATCH, PROFILED_ROUNDS, Subject, count_once
from runner.measure.turns import BaseFailedError, UnlikeError
from runner.results.benchmark import Benchmark
from runner.results.comparison import Comparison, Unpaired
from runner.results.record import Status
from runner.results.run import JobResult
from runner.stats.summary import ROUNDS_TO_SETTLE
from runner.workflow.spec import BenchmarkSpec

FAILURES = (DaisyError, OSError, KeyboardInterrupt)
INTERRUPTED = "Interrupted."
TERMINATED = "The runner was stopped."
RETRIED = "A run of the base failed, and worked when it was tried again."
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
    head = _Head(spec, _limited(spec, side, seat), result, seat)
    try:
        with _watching_heat(side, result), contextlib.closing(head):
            found = (yield from _beside_base(head, against)) if against else result.unpaired
            if not (isinstance(found, Comparison) and result.latency and head.ran_as is spec):
                if isinstance(found, Comparison) and found.identical:  # Nothing hangs on its figure having settled.
                    spec = msgspec.structs.replace(spec, measurements=spec.measurements or ROUNDS_TO_SETTLE)
                yield from _alone(head.unused(head.spec), spec, head.side, seat)
        if against and isinstance(found, Comparison):
            _score_on_own_inputs(head, against, found)
        result.comparison, result.unpaired = (found, None) if isinstance(found, Comparison) else (None, found)
        result.notes += head.notes + unavailable_notes(result)
        result.status = "ok"
    except FAILURES as error:
        record_failure(result, error)
        is_over = result.status == "cancelled" or (result.status == "timeout" and side.deadline.remaining <= 0)
        if is_over or isinstance(error, UnreachableError):
            raise


def base_failed(error: BaseFailedError) -> Unpaired:
    return Unpaired("base_failed", f"the base failed: {error}")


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


class _Head:
    """The head's subject. Its rounds pair with one base's, so another attempt needs a new one."""

    def __init__(self, spec: BenchmarkSpec, side: Side, result: Benchmark, seat: Seat) -> None:
        self.spec, self.side, self.result, self.seat = spec, side, result, seat
        self.ran_as: BenchmarkSpec | None = None
        self.notes: list[str] = []
        """Those that outlast an attempt."""
        self.shared_inputs = False
        """Whether the base ran on the head's."""
        self._blank = copy.deepcopy(result)
        self._subject: Subject | None = None

    def unused(self, spec: BenchmarkSpec) -> Subject:
        """Return one that is prepared and has no rounds."""
        if self._subject and self.ran_as is spec and not self._subject.rounds.samples:
            return self._subject
        self.close()
        for name, value in msgspec.structs.asdict(copy.deepcopy(self._blank)).items():
            setattr(self.result, name, value)
        self._subject = subject = _subject(spec, self.side, self.result)
        self.ran_as, self.seat.figures = spec, lambda: subject.rounds.figures
        subject.prepare()
        return subject

    def close(self) -> None:
        if self._subject:
            self._subject.close()
        self._subject = None


def _beside_base(head: _Head, against: Against) -> Steps[Comparison | Unpaired]:
    """Make each attempt in turn, until the base can do one."""
    if (head.spec.model is None) != (against.spec.model is None):
        return Unpaired("unlike", "only one side is a model")
    against.side.log.section(head.spec.name)
    failures: list[BaseFailedError] = []
    for attempt in attempts(head.spec, against.spec):
        if failures and (failures[-1].timed_out or (attempt.is_retry and not failures[-1].may_be_flaky)):
            continue
        try:
            comparison = yield from _attempt(head, attempt, against)
        except BaseFailedError as error:
            failures.append(error)
        except DaisyError as error:
            if attempt.head is head.spec or type(error) is not DaisyError:
                raise
            return Unpaired("unlike", f"neither side runs in the other's \"mode\" (the base's is {against.spec.mode})")
        else:
            head.notes += filter(None, [attempt.note, RETRIED * attempt.is_retry])
            head.shared_inputs = attempt.heads_inputs
            return comparison
    if isinstance(failures[-1], UnlikeError):
        return Unpaired("unlike", f"{failures[-1]}, so the two are not timed alike")
    if against.is_needed:
        raise failures[-1].as_the_jobs()
    return base_failed(failures[-1])


def _attempt(head: _Head, attempt: Attempt, against: Against) -> Steps[Comparison]:
    work = HeadsWork(head.side, head.spec.cwd, head.result) if attempt.heads_inputs else None
    side = dataclasses.replace(_limited(attempt.base, against.side, head.seat), heads_work=work)
    against = dataclasses.replace(against, spec=attempt.base, side=side)
    with contextlib.ExitStack() as stack:
        with against.turns.of_base():  # It is opened first, so that its processes start while the head is prepared.
            base = stack.enter_context(contextlib.closing(_subject(attempt.base, side, not_yet_run(attempt.base))))
        subject = head.unused(attempt.head)
        commands = [each for each in (base, subject) if isinstance(each, CommandSubject)]
        for each in commands:
            each.retries = True
        comparison = yield from compare(subject, attempt.head, head.side, base, against, head.seat)
    if commands:
        theirs, ours = (each.flukes for each in commands)
        if len(ours) > 2 * len(theirs) + 1:  # The head has brought a fault of its own.
            raise DaisyError(f"The command failed in {len(ours)} runs, and the base's in {len(theirs)}. It {ours[-1]}")
        comparison.retried = len(ours)
        head.notes += [RETRIED] * bool(theirs)
    return comparison


def _score_on_own_inputs(head: _Head, against: Against, comparison: Comparison) -> None:
    """The head's inputs or order of classes may be of no use to the base, and any head would then beat it."""
    spec, ours = msgspec.structs.replace(against.spec, metrics=[]), head.result
    if not (comparison.outputs and ours.accuracy and spec.labels and spec.inputs and head.shared_inputs):
        return
    side, theirs = _limited(spec, against.side, head.seat), not_yet_run(spec)
    with (
        contextlib.suppress(BaseFailedError),
        against.turns.of_base(),
        contextlib.closing(_subject(spec, side, theirs)) as base,
    ):
        base.prepare()
        same_files = input_files(theirs) == input_files(ours)
        if not (same_files and recipe(spec) == recipe(head.spec) and classes_file(theirs) == classes_file(ours)):
            count_once(base, in_full=False)
            if theirs.accuracy:
                weigh_own_inputs(comparison.outputs, ours.accuracy, theirs.accuracy, same_files=same_files)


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
