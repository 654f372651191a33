"""The seam between a labelled set and the score of a task."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from runner.models.data.dataset import Feed, Samples, stacked
from runner.models.work import Typed
from runner.probe.arrays import write_arrays
from runner.results.correctness import Accuracy

CHUNK_BYTES, CHUNK_SAMPLES = 16_000_000, 2000
Target = TypeVar("Target")
Target_contra = TypeVar("Target_contra", contravariant=True)


class Task(Protocol[Target_contra]):
    """The score of one model. `update` is called for each feed in order, and then `compute` once."""

    def update(self, outputs: Feed, targets: Sequence[Target_contra]) -> None:
        """Add one inference. `targets` has one entry for each real sample, and none for repeats that fill a batch."""

    def compute(self, reference: Self | None) -> Accuracy:
        """Return the score. If the `reference`'s task is given, add its score and the worst samples."""


@dataclass(frozen=True)
class LabelledSet(Generic[Target]):
    samples: Samples
    targets: Sequence[Target]
    batch: int
    """The number of samples in a feed."""
    outputs: dict[str, Typed]
    """The outputs that the task reads."""
    new_task: Callable[[], Task[Target]]


class Scoring(Generic[Target]):
    """Takes a labelled set through the model and its reference in chunks, so that it is never all in memory."""

    def __init__(self, data: LabelledSet[Target]) -> None:
        self._data, self._chunk = data, range(0)
        self._measured = data.new_task()
        self._reference: Task[Target] | None = None

    def write_chunk(self, file: str, reference: Callable[[Feed], Feed] | None) -> list[str]:
        samples = self._data.samples
        size = sum(array.nbytes for array in samples.first.values())
        size = max(1, size, sum(typed.bytes for typed in self._data.outputs.values()))
        count = max(1, min(CHUNK_BYTES // size, math.ceil(CHUNK_SAMPLES / self._data.batch)))
        self._chunk = range(self._chunk.stop, min(self._chunk.stop + count, len(samples)))
        if not (feeds := list(map(samples.feed, self._chunk))):
            return []
        write_arrays(file, stacked(feeds))
        if reference:
            self._reference = self._reference or self._data.new_task()
            self._update(self._reference, map(reference, feeds))
        return list(self._data.outputs)

    def score_chunk(self, outputs: list[Feed]) -> None:
        self._update(self._measured, outputs)

    def compute(self) -> Accuracy:
        return self._measured.compute(self._reference)

    def _update(self, task: Task[Target], outputs: Iterable[Feed]) -> None:
        batch = self._data.batch
        for at, each in zip(self._chunk, outputs, strict=True):
            task.update(each, self._data.targets[at * batch : (at + 1) * batch])
