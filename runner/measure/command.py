"""Measuring a `command:` benchmark."""

import contextlib
from types import NoneType

from runner.errors import DaisyError
from runner.measure.probe_link import Probe
from runner.measure.rounds import Batch, Rounds, schedule
from runner.measure.running import how_it_ended
from runner.measure.sampler import Reading, Sample, Seconds
from runner.measure.side import Side
from runner.results.benchmark import Benchmark
from runner.results.record import Record
from runner.workflow.spec import BenchmarkSpec

ONE_RUN = Batch(least=1, most=1)


class _Outcome(Record):
    status: int
    seconds: Seconds = 0.0
    cpu_seconds: Seconds = 0.0
    peak_memory: int | None = None


class CommandSampler:
    """Each run of a command is a fresh process already, so one probe serves every round."""

    def __init__(self, probe: Probe, side: Side, warm_up_runs: int) -> None:
        self._probe = probe
        self._side = side
        self._warm_up_runs = warm_up_runs
        self._peak_memory: int | None = None

    def warm_up(self) -> None:
        for _ in range(self._warm_up_runs):
            self.sample()

    def sample(self) -> Sample:
        outcome = self._probe.call("sample", _Outcome)
        if outcome.status != 0:
            self._probe.close()  # So that all of its output is in the log.
            raise DaisyError(f"The command {how_it_ended(outcome.status)}.{self._side.log.last_lines()}")
        self._peak_memory = outcome.peak_memory
        return Sample(outcome.seconds, outcome.cpu_seconds)

    def finish(self) -> dict[str, Reading]:
        return {"peak_memory": Reading("B", self._peak_memory)} if self._peak_memory else {}

    def close(self) -> None:
        """The probe belongs to the benchmark, and it has ended what the command left running."""


def measure_command(command: str, spec: BenchmarkSpec, side: Side, result: Benchmark) -> None:
    side.require_real_paths("The command", command)
    env = side.environment(spec)
    rounds = Rounds()
    with contextlib.closing(Probe(side, spec, "command", env)) as probe:
        probe.call("load", NoneType, command=command, env=env)
        for index in schedule(spec, side, rounds, result.notes):
            rounds.take(CommandSampler(probe, side, (spec.warmup or 0) if index == 0 else 0), ONE_RUN)
    result.latency, result.metrics = rounds.latency(), rounds.metrics()
