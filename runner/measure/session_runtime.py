"""What the runtimes that are timed in the probe have in common."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import NoneType

from runner.measure import checks, metrics, valgrind
from runner.measure.extra_run import ExtraRun, NotHereError
from runner.measure.hosted_model import HostedModel
from runner.measure.probe_link import Probe, start_probe
from runner.measure.runtime import Outputs
from runner.measure.sampler import Sampler
from runner.measure.session_sampler import Finished, SessionSampler
from runner.measure.side import Side
from runner.results.benchmark import Benchmark
from runner.results.correctness import OutputChange


class SessionRuntime(ABC):
    is_counted = False
    _result: Benchmark

    def __init__(self, model: HostedModel, subject: str, *, on_cpu: bool) -> None:
        """`subject` is the probe's name for the runtime."""
        self._model, self._spec, self._side, self._subject = model, model.spec, model.side, subject
        self._steady = on_cpu and model.spec.threads == 1
        self._versions: dict[str, str] = {}
        self.outputs: Outputs | None = None

    def infer_marked(self, run: ExtraRun, under: Sequence[str]) -> None:
        if not self._steady:
            raise NotHereError("there is no counter, and valgrind counts only a model on one thread of the CPU")
        with contextlib.closing(self._spawn(run.side, under)) as probe:
            self._load(probe)
            probe.call("marked_runs", NoneType, count=valgrind.INFERENCES)

    def fingerprint(self) -> str | None:
        with contextlib.closing(self._fresh_probe()) as probe:
            self._load(probe)
            digest = probe.call("fingerprint", object, options=self._model.options)
        return f"{digest} {self._versions}" if digest else None

    def check(self, result: Benchmark, *, in_full: bool) -> None:
        if self.outputs:
            checks.check_outputs(self.outputs, in_full=in_full)
        if self._spec.labels:
            checks.add_accuracy_by_probe(self._model, result)

    def set_against(self, base: Outputs | None) -> OutputChange | None:
        return checks.output_change(self.outputs, base) if base and self.outputs else None

    def close(self) -> None:
        self._model.close()

    @abstractmethod
    def _load(self, probe: Probe) -> None:
        """Start a plain session, and keep the versions that it tells."""

    def _spawn(self, side: Side, under: Sequence[str] = ()) -> Probe:
        return start_probe(side, self._spec, self._subject, side.environment(self._spec), under)

    def _fresh_probe(self) -> Probe:
        return self._spawn(self._side)

    def _sampler(self, load: Callable[[Probe], None], keep: Callable[[Finished], None], *, profiled: bool) -> Sampler:
        """The first plain session also gives the outputs that are checked."""
        model, probe = self._model, self._fresh_probe()
        outputs = None if profiled or self.outputs else f"{model.remote}/outputs.npz"

        def on_finish(finished: Finished, unavailable: dict[str, str]) -> None:
            self._result.unavailable |= unavailable
            keep(finished)
            if outputs:
                self._side.workspace.get(outputs, file := model.folder / "outputs.npz")
                self.outputs = Outputs(file, model, self._result)

        checked = {"feeds": model.checked, "outputs": outputs} if outputs else {}
        meters = {} if profiled else metrics.meters(self._spec, self._side)
        sampler = SessionSampler(probe, self._spec, lambda: load(probe), on_finish, checked, meters)
        sampler.steady = self._steady
        return sampler
