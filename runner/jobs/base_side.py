"""The base of a job: opened and built beside the head, and never the reason for its failure."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from dataclasses import dataclass

from runner.blame.differences import stored_differences, unequal
from runner.errors import listed
from runner.jobs.sides import Place, deadline_of, open_side
from runner.jobs.spec import JobSpec, SideSpec
from runner.measure.benchmark import BASE_FAILED
from runner.measure.comparing import Against
from runner.measure.log import Log
from runner.measure.side import Side
from runner.measure.turns import BaseFailedError, Turns
from runner.results.comparison import Difference
from runner.results.run import JobResult
from runner.workflow.spec import BenchmarkSpec


@dataclass(frozen=True)
class BaseSide:
    job: JobSpec
    spec: SideSpec
    side: Side
    turns: Turns
    images: list[Difference]

    def against(self, spec: BenchmarkSpec, rules: BenchmarkSpec) -> Against | None:
        pairs = _pairs(self.job.head, self.spec)
        if spec.name not in pairs:
            return None
        names = [each.name for each in self.job.head.workflow.benchmarks]
        return Against(
            spec=pairs[spec.name],
            side=self.side,
            turns=self.turns,
            rules=rules,
            comparisons=len(pairs) * self.job.partitions,
            share=1 / (len(names) - names.index(spec.name)),
            always_measure=self.job.run is None,
            stored=[*self.images, *stored_differences(self.spec.data, self.job.head.data)],
        )


@contextlib.contextmanager
def open_base(place: Place, head: Side, result: JobResult) -> Iterator[BaseSide | None]:
    """None if there is nothing to compare with. Notes in `result` then say why."""
    spec = place.job.base
    if spec is None or not _note_unpaired(place.job.head, spec, result):
        yield None
        return
    deadline, written = deadline_of(spec, place.context), io.BytesIO()
    turns, log = (
        Turns(head.deadline.stopwatch, deadline.stopwatch, needed=place.job.run is None),
        Log(written, place.context.mask),
    )
    context = dataclasses.replace(place.context, progress=lambda text: place.context.progress(f"base: {text}"))
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: head.log.append("the base's own steps", written.getvalue()))
        stack.callback(log.end_section)
        base = None
        try:
            with turns.of_base():
                unused = JobResult(partition=result.partition, status="running")
                opened = open_side(dataclasses.replace(place, context=context), spec, deadline, log, unused)
                side = stack.enter_context(opened)
                if spec.workflow.build:
                    side.build(spec.workflow.build)
            images = unequal({"Image": side.workspace.hardware.image}, {"Image": head.workspace.hardware.image})
            base = BaseSide(place.job, spec, side, turns, images)
        except BaseFailedError as error:
            result.notes.append(f"{BASE_FAILED}{error}")
        yield base


def _pairs(head: SideSpec, base: SideSpec) -> dict[str, BenchmarkSpec]:
    """The base's benchmarks that the head has too, by name."""
    ours = {(spec.name, spec.model is None) for spec in head.workflow.benchmarks}
    return {spec.name: spec for spec in base.workflow.benchmarks if (spec.name, spec.model is None) in ours}


def _note_unpaired(head: SideSpec, base: SideSpec, result: JobResult) -> bool:
    """Returns whether any benchmark has a partner."""
    pairs = _pairs(head, base)
    for benchmark in result.benchmarks:
        if benchmark.name not in pairs:
            benchmark.notes.append(f"There is no verdict, because the base has no {benchmark.kind} of this name.")
    ours = {benchmark.name for benchmark in result.benchmarks}
    if gone := [spec.name for spec in base.workflow.benchmarks if spec.name not in ours]:
        result.notes.append(f"In the base and no longer measured: {listed(gone)}.")
    return bool(pairs)
