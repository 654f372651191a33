"""The process in the workspace that runs a command and holds the clock."""

from types import NoneType

from runner.measure import shell_timer
from runner.measure.probe_link import start_probe
from runner.measure.sampler import Metered, Seconds
from runner.measure.side import Side
from runner.results.record import Record
from runner.workflow.spec import BenchmarkSpec


class Outcome(Record):
    status: int
    seconds: Seconds = 0.0
    stretches: int = 1
    """In control mode, how many were enabled."""
    cpu_seconds: Seconds | None = None
    system_seconds: Seconds = 0.0
    peak_memory: int | None = None
    metered: Metered | None = None


class Timer:
    """Each run of a command is a fresh process already, so one timer serves every round."""

    def __init__(self, side: Side, spec: BenchmarkSpec, command: str, metrics: list[str]) -> None:
        folder = side.new_folder()
        self.output = f"{folder}/measurements.csv"
        fifos = {"PERF_CTL_FIFO": f"{folder}/ctl", "PERF_ACK_FIFO": f"{folder}/ack"} if spec.mode == "control" else {}
        env, pipes = side.environment(spec, DAISY_CI_RUNTIME_OUTPUT=self.output, **fifos), list(fifos.values())
        self.by_shell = side.python(spec) is None
        if self.by_shell:
            self._probe = shell_timer.start_timer(side, spec, command, env, [self.output, *pipes])
        else:
            self._probe = start_probe(side, spec, "command", env)
        self._arguments: dict[str, object] = {"command": command, "env": env, "output": self.output, "fifos": pipes}
        self._arguments |= {"metrics": metrics, "power_sensor": side.partition.power_sensor}

    def load(self) -> None:
        if not self.by_shell:
            self._probe.call("load", NoneType, **self._arguments)

    def run(self) -> Outcome:
        return self._probe.call("sample", Outcome)

    def close(self) -> None:
        self._probe.close()
