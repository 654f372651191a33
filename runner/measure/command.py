"""A `command:` benchmark."""

from types import NoneType

from runner.errors import DaisyError
from runner.measure import shell_timer
from runner.measure.probe_link import Probe, start_probe
from runner.measure.rounds import Batch, Rounds
from runner.measure.sampler import Reading, Sample, Sampler, Seconds
from runner.measure.side import Side
from runner.results.benchmark import Benchmark
from runner.results.record import Record
from runner.workflow.spec import BenchmarkSpec


class _Outcome(Record):
    status: int
    seconds: Seconds = 0.0
    cpu_seconds: Seconds | None = None
    peak_memory: int | None = None


class CommandSampler:
    """Each run of a command is a fresh process already, so one probe serves every round."""

    steady = False

    def __init__(self, probe: Probe, side: Side, warm_up_runs: int) -> None:
        self._probe = probe
        self._side = side
        self._warm_up_runs = warm_up_runs
        self._peak_memory: int | None = None

    def settle(self, core: int | None) -> int | None:
        """A command may use every core, so it is not pinned."""
        return None

    def warm_up(self) -> None:
        for _ in range(self._warm_up_runs):
            self.sample()

    def sample(self) -> Sample:
        outcome = self._probe.call("sample", _Outcome)
        if outcome.status != 0 or self._side.workspace.exceeded_memory():
            self._probe.close()  # So that all of its output is in the log.
            side = self._side
            is_away = side.files_on_host and (side.is_remote or side.workspace.isolates)
            where = ", run in an empty folder on the partition," if is_away else ""
            raise DaisyError(f"The command{where} {side.ending(outcome.status)}")
        self._peak_memory = outcome.peak_memory
        return Sample(outcome.seconds, outcome.cpu_seconds)

    def finish(self) -> dict[str, Reading]:
        return {"peak_memory": Reading("B", self._peak_memory)} if self._peak_memory else {}

    def close(self) -> None:
        """The probe belongs to the benchmark, and it has ended what the command left running."""


class CommandSubject:
    batch = Batch(least=1, most=1)
    has_layers = False

    def __init__(self, command: str, spec: BenchmarkSpec, side: Side, result: Benchmark) -> None:
        side.require_real_paths("The command", command)
        self.result, self.rounds = result, Rounds()
        self._command, self._side = command, side
        self._warm_up_runs = spec.warmup or 0
        self._env = side.environment(spec)
        self._by_shell = side.python(spec) is None
        if self._by_shell:
            result.versions = {"timer": "sh"}
            result.notes.append(shell_timer.NOTE)
            self._probe = shell_timer.start_timer(side, spec, command, self._env)
        else:
            self._probe = start_probe(side, spec, "command", self._env)

    def prepare(self) -> None:
        if not self._by_shell:
            self._probe.call("load", NoneType, command=self._command, env=self._env)

    def start(self, *, profiled: bool, paired: bool) -> Sampler:
        return CommandSampler(self._probe, self._side, 0 if self.rounds.samples else self._warm_up_runs)

    def fingerprint(self) -> str | None:
        return None

    def conclude(self, *, in_full: bool) -> None:
        self.result.latency, self.result.metrics = self.rounds.latency(), self.rounds.metrics()

    def outputs(self) -> None:
        """A command's are not looked at."""

    def set_against(self, base: object) -> None:
        return None

    def close(self) -> None:
        self._probe.close()
