"""Classification: top-1 and top-5 accuracy."""

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from runner.errors import InputError
from runner.models.data.classes import ClassNames, as_classes
from runner.models.data.dataset import Feed, Samples
from runner.models.data.labels import from_folders, read_labels
from runner.models.tasks.task import LabelledSet
from runner.models.work import Typed
from runner.results.correctness import Accuracy, Flip

TOP = 5
MAX_FLIPS = 100
NO_CLASS = -1
MIN_SHIFTED_CLASSES = MIN_SAMPLES_OF_CLASS = 3
"""With fewer classes or samples, a model that is simply wrong could look like one that numbers classes differently."""

Tops = list[list[int]]


@dataclass(frozen=True)
class Classifier:
    """The output in which a model gives its classes."""

    output: str
    batch: int
    width: int | None
    """The number of classes that it gives scores for; None if it gives the class itself."""


def labelled_set(
    samples: Samples, outputs: dict[str, Typed], inputs: str, labels: tuple[str, str] | None, classes: ClassNames | None
) -> LabelledSet[int]:
    """Read the labels for the first output that they fit. `labels` is a file's copy and path, or None for folders."""
    errors: list[InputError] = []
    narrower, path = 0, labels[1] if labels else inputs
    for classifier in _find_classifiers(outputs, samples.first):
        files, count, width = samples.paths(classifier.batch), round(samples.size * classifier.batch), classifier.width
        try:
            known = classes.names if classes else []
            texts = read_labels(*labels, files, count, known, inputs) if labels else from_folders(files, inputs)
            if len(texts) != count:
                raise InputError(
                    f"{path} has {len(texts):,} labels, and {inputs} has {count:,} samples. "
                    'Give one for each, and call a heading "label".'
                )
            targets, names = as_classes(texts, width, path, classifier.output, classes)
        except InputError as error:
            errors.append(error)
            narrower = width or 0
            continue
        # Labels that are wrong for the scores would still fit an embedding, so a wider output needs more evidence.
        if not (errors and width) or classes or len(set(targets)) > max(narrower, width // 2):
            task = functools.partial(
                Classification, classifier, path, names, files, not classes and bool(names or not labels)
            )
            return LabelledSet(
                samples, targets, classifier.batch, {classifier.output: outputs[classifier.output]}, task
            )
    raise errors[0]


def _find_classifiers(outputs: dict[str, Typed], feed: Feed) -> list[Classifier]:
    """Return the outputs that may give classes. The narrowest is first, since a wider one may be an embedding."""
    rows = {len(array) for array in feed.values() if array.ndim}
    found: list[Classifier] = []
    for name, typed in outputs.items():
        batch = typed.shape[0] if typed.shape and typed.shape[0] in rows else 1
        each = typed.elements // max(batch, 1)
        is_wide_integer = typed.dtype in ("int64", "int32")
        if each > 1 and each in typed.shape and not is_wide_integer:
            found.append(Classifier(name, batch, each))
        if each == 1 and is_wide_integer:
            found.append(Classifier(name, batch, None))
    if found:
        return sorted(found, key=lambda each: each.width or math.inf)
    has = ", ".join(f'"{name}" is {typed.shape}' for name, typed in outputs.items())
    raise InputError(f"labels: they give one class for each sample, and no output has scores for classes: {has}.")


class Classification:
    def __init__(
        self, classifier: Classifier, path: str, names: list[str], files: list[str] | None, is_order_assumed: bool
    ) -> None:
        """`path` is the labels' path, `names` are the class names, and `files` are the samples' files."""
        self._classifier, self._width = classifier, classifier.width
        self._path, self._names, self._files, self._is_order_assumed = path, names, files, is_order_assumed
        self._labels: list[int] = []
        self._tops: Tops = []

    def update(self, outputs: Feed, targets: Sequence[int]) -> None:
        """Keep each sample's likeliest classes. A sample with a NaN among its scores has none."""
        rows = outputs[self._classifier.output].reshape(self._classifier.batch, -1)[: len(targets)]
        self._labels += targets
        for row in rows.astype(np.float64):
            top = np.argsort(-row, kind="stable")[:TOP].tolist() if self._width else [int(row[0])]
            self._tops.append([] if np.isnan(row).any() else top)

    def compute(self, reference: Self | None) -> Accuracy:
        labels, count, target = self._labels, len(self._labels), self._tops
        self._require_same_numbering([top[0] if top else NO_CLASS for top in (reference or self)._tops])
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
            output=self._classifier.output, samples=count, correct=correct, top1=top1, top5=top5, classes=self._names
        )
        result.confusion = sorted((label, given, times) for (label, given), times in pairs.items())
        result.labels, result.hits = hashlib.sha256(repr(labels).encode()).hexdigest(), hits(target)
        if self._names:
            result.named_labels = hashlib.sha256(repr([self._names[label] for label in labels]).encode()).hexdigest()
        if reference:
            result.reference_correct, result.reference_top1, result.reference_top5 = score(reference._tops)
            result.against_reference = result.against(hits(reference._tops))
            names = self._files
            right = [top[0] if top else NO_CLASS for top in reference._tops]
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
        can_shift = {-1: min(labels) > 0, 1: max(labels) + 1 < self._width if self._width else min(chosen) > 0}
        for shift in (shift for shift in can_shift if can_shift[shift]):
            right = [label for label, given in zip(labels, chosen, strict=True) if label + shift == given]
            if 2 * len(right) > len(labels) and len(set(right)) >= MIN_SHIFTED_CLASSES:
                raise InputError(
                    f"{self._path}: for {len(right):,} of {len(labels):,} samples the model's class is the label "
                    f"{'minus' if shift < 0 else 'plus'} 1, so the two count from different numbers. "
                    'Renumber the labels, or give "classes".'
                )
        pairs = Counter(zip(labels, chosen, strict=True))
        usual = {
            label: given for (label, given), times in reversed(pairs.most_common()) if times >= MIN_SAMPLES_OF_CLASS
        }
        moved = [pairs[pair] for pair in usual.items() if pair[0] != pair[1]]
        is_one_to_one = len(set(usual.values())) == len(usual) and len(moved) >= MIN_SHIFTED_CLASSES
        if self._is_order_assumed and is_one_to_one and 2 * sum(moved) > len(labels):
            raise InputError(
                f"{self._path}: the model tells these classes apart, but numbers them in another order than that of "
                'their names. List them in its order, in a file given as "classes" (--classes).'
            )
