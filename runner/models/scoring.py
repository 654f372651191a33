"""A classifier's accuracy over labelled samples, on the target and for the reference."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from runner.errors import InputError
from runner.models.exchange import Classifier
from runner.models.samples import Feed, Samples, stacked
from runner.models.static_shapes import Typed
from runner.probe.arrays import TOP, top_classes, write_arrays
from runner.results.correctness import Accuracy, Flip

CHUNK_BYTES, CHUNK_SAMPLES = 16_000_000, 2000
MAX_FLIPS = 100
NO_CLASS = -1
MIN_SHIFTED_CLASSES = 3
"""With fewer, a model that is simply wrong could look like one that counts from another number."""

Tops = list[list[int]]


def find_classifiers(outputs: dict[str, Typed], feed: Feed) -> list[tuple[Classifier, int | None]]:
    """Each with its number of classes, if it gives scores. The narrowest is first: a wider one may be an embedding."""
    rows = {len(array) for array in feed.values() if array.ndim}
    found: list[tuple[Classifier, int | None]] = []
    for name, typed in outputs.items():
        batch = typed.shape[0] if typed.shape and typed.shape[0] in rows else 1
        each = typed.elements // max(batch, 1)
        is_wide_integer = typed.dtype in ("int64", "int32")
        if each > 1 and each in typed.shape and not is_wide_integer:
            found.append((Classifier(name, batch, are_scores=True), each))
        if each == 1 and is_wide_integer:
            found.append((Classifier(name, batch, are_scores=False), None))
    if found:
        return sorted(found, key=lambda each: each[1] or math.inf)
    has = ", ".join(f'"{name}" is {typed.shape}' for name, typed in outputs.items())
    raise InputError(f"labels: they give one class for each sample, and no output has scores for classes: {has}.")


@dataclass(frozen=True)
class Targets:
    """The right class of each sample."""

    path: str
    classes: list[int]
    names: list[str]


class Scoring:
    def __init__(self, samples: Samples, classifier: Classifier, width: int | None, targets: Targets) -> None:
        """`width` is the number of classes, if the output gives scores."""
        self._samples, self.classifier, self._width = samples, classifier, width
        self._path, self._labels, self._names = targets.path, targets.classes, targets.names
        self._next = 0
        self._target: Tops = []
        self._reference: Tops = []

    def write_chunk(self, file: str, reference: Callable[[Feed], object] | None) -> int:
        """The next feeds, stacked. Returns how many samples are done with them; 0 if there are none left."""
        size = max(1, sum(array.nbytes for array in self._samples.first.values()))
        count = max(1, min(CHUNK_BYTES // size, math.ceil(CHUNK_SAMPLES / self.classifier.batch)))
        feeds = [self._samples.feed(at) for at in range(self._next, min(self._next + count, len(self._samples)))]
        if not feeds:
            return 0
        self._next += len(feeds)
        write_arrays(np, file, stacked(feeds))
        if reference:
            for feed in feeds:
                self._reference += top_classes(np, reference(feed), self.classifier.batch, self.classifier.are_scores)
        return min(self._next * self.classifier.batch, len(self._labels))

    def add(self, tops: Tops) -> None:
        self._target += tops

    def accuracy(self) -> Accuracy:
        labels, count = self._labels, len(self._labels)
        target, reference = self._target[:count], self._reference[:count]
        self._require_same_numbering([top[0] if top else NO_CLASS for top in max(reference, target, key=len)])
        has_top5 = (self._width or 0) > TOP

        def score(tops: Tops) -> tuple[int, float, float | None]:
            pairs = list(zip(labels, tops, strict=True))
            correct = sum(top[:1] == [label] for label, top in pairs)
            return correct, correct / count, sum(label in top for label, top in pairs) / count if has_top5 else None

        def hits(tops: Tops) -> str:
            bits = np.packbits([top[:1] == [label] for label, top in zip(labels, tops, strict=True)], bitorder="little")
            return bits[::-1].tobytes().hex()

        correct, top1, top5 = score(target)
        chosen = [top[0] if top else NO_CLASS for top in target]
        pairs = Counter(zip(labels, chosen, strict=True))
        result = Accuracy(
            output=self.classifier.output, samples=count, correct=correct, top1=top1, top5=top5, classes=self._names
        )
        result.confusion = sorted((label, given, times) for (label, given), times in pairs.items())
        result.labels, result.hits = hashlib.sha256(repr(labels).encode()).hexdigest(), hits(target)
        if self._names:
            result.named_labels = hashlib.sha256(repr([self._names[label] for label in labels]).encode()).hexdigest()
        if len(reference) == count:
            result.reference_correct, result.reference_top1, result.reference_top5 = score(reference)
            result.against_reference = result.against(hits(reference))
            names = self._samples.paths(self.classifier.batch)
            right = [top[0] if top else NO_CLASS for top in reference]
            flips = [
                Flip(sample=names[at] if names else str(at), label=labels[at], reference=right[at], target=chosen[at])
                for at in range(count)
                if right[at] != chosen[at]
            ]
            result.flipped = len(flips)
            result.flips = sorted(flips, key=lambda flip: flip.reference != flip.label)[:MAX_FLIPS]
        return result

    def _require_same_numbering(self, chosen: list[int]) -> None:
        """Refuse labels that lie in the model's range, but that its answers show to be numbered in another way."""
        labels = self._labels
        if self._width is None and self._names and max(chosen) >= len(self._names):
            raise InputError(
                f"{self._path} has {len(self._names):,} classes, and the model gave class {max(chosen)}, so which is "
                'which is not known. List all of its classes in order, in a file given as "classes" (--classes).'
            )
        has_room = {-1: min(labels) > 0, 1: max(labels) + 1 < self._width if self._width else min(chosen) > 0}
        for shift in (shift for shift in has_room if has_room[shift]):
            right = [label for label, given in zip(labels, chosen, strict=True) if label + shift == given]
            if 2 * len(right) > len(labels) and len(set(right)) >= MIN_SHIFTED_CLASSES:
                raise InputError(
                    f"{self._path}: for {len(right):,} of {len(labels):,} samples the model's class is the label "
                    f"{'minus' if shift < 0 else 'plus'} 1, so the two count from different numbers. "
                    'Renumber the labels, or give "classes".'
                )
