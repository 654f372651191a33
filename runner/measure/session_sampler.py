"""One timed session of a runtime in the probe."""

from collections.abc import Callable
from types import NoneType
from typing import Literal

from runner.measure.probe_link import Probe
from runner.measure.sampler import Metered, Reading, Sample, Seconds
from runner.results.record import Record
from runner.workflow.spec import BenchmarkSpec


class Finished(Record):
    load_seconds: Seconds
    first_seconds: Seconds
    peak_memory: int | None
    gpu_memory: int | None = None
    gpu_energy: float | None = None
    timed_runs: list[int] = []
    graph: Literal["exact", "cpu-only"] | None = None
    """Which optimised graph was saved."""
    slices: dict[str, list[Seconds]] = {}
    """The times of operators that ran on their own."""
    delegated: list[list[str]] | None = None
    """The nodes of each part that a delegate took."""


class SessionSampler:
    steady = False

    def __init__(
        self,
        probe: Probe,
        spec: BenchmarkSpec,
        load: Callable[[], None],
        on_finish: Callable[[Finished, dict[str, str]], None],
        checked: dict[str, str],
        meters: dict[str, object],
    ) -> None:
        """`checked` names files of the workspace: `feeds` to run at the end, and where to leave their `outputs`.

        `meters` says which to read, and is empty for none.
        """
        self._checked, self._meters = checked, meters
        self._probe = probe
        self._warmup = spec.warmup
        self._load = load
        self._on_finish = on_finish

    def settle(self, core: int | None) -> int | None:
        chosen = self._probe.call("settle", object, pin=self.steady, core=core)
        return chosen if isinstance(chosen, int) else None

    def warm_up(self) -> None:
        if self._meters:
            self._probe.call("meter", NoneType, **self._meters)
        self._load()
        self._probe.call("warm_up", NoneType, runs=self._warmup)

    def sample(self) -> Sample:
        return self._probe.call("sample", Sample)

    def finish(self) -> dict[str, Reading]:
        metered = self._probe.call("metered", Metered) if self._meters else Metered()
        finished = self._probe.call("finish", Finished, **self._checked)
        self._probe.close()
        self._on_finish(finished, metered.unavailable)
        optional = (
            ("peak_memory", "B", finished.peak_memory),
            ("gpu_memory", "B", finished.gpu_memory),
            ("gpu_energy", "J", finished.gpu_energy),
        )
        return {
            **metered.readings,
            "load_time": Reading("s", finished.load_seconds),
            "first_inference": Reading("s", finished.first_seconds),
            **{name: Reading(unit, value) for name, unit, value in optional if value and value > 0},
        }

    def close(self) -> None:
        self._probe.close()
