"""The analysis process's part in checking that a model computes the right thing."""

import contextlib
from pathlib import Path
from typing import Protocol

import numpy as np

from runner.errors import DaisyError, InputError
from runner.models.classes import ClassNames, as_classes
from runner.models.closeness import compare, lowest_sqnr
from runner.models.exchange import Classifier
from runner.models.generating import Array
from runner.models.graph import Graph
from runner.models.labels import from_folders, read_labels
from runner.models.reference import random_outputs
from runner.models.samples import Feed, Samples
from runner.models.scoring import Scoring, Targets, Tops, find_classifiers
from runner.models.static_shapes import Typed
from runner.probe.arrays import read_arrays, read_feeds
from runner.results.correctness import NO_MATCH, Accuracy, Agreement, NonFinite, Output, ReferenceKind


class Oracle(Protocol):
    """What a model should compute."""

    kind: ReferenceKind

    def outputs(self, feed: Feed) -> Feed: ...


class Checking:
    def __init__(self, reference: Oracle, measured: Graph, feeds_file: Path) -> None:
        self.reference, self.measured = reference, measured
        self._feeds_file, self._worst = feeds_file, 0
        self._scoring: Scoring | None = None

    def against_reference(self, file: str, generated: bool) -> Agreement:
        found, expected = _by_feed(file), [self.reference.outputs(feed) for feed in self._feeds()]
        outputs = self._compare(expected, found)
        for output in (output for output in outputs if output.nan):  # Also where the reference has the same ones.
            output.sqnr, output.cosine, output.largest_error = NO_MATCH, None, None
        if len(found) > 1:
            each = [lowest_sqnr(self._compare([ours], [theirs])) for ours, theirs in zip(expected, found, strict=True)]
            self._worst = min(range(len(each)), key=lambda index: each[index] or 0)
        kind, lowest = self.reference.kind, lowest_sqnr(outputs)
        return Agreement(reference=kind, generated_inputs=generated, feeds=len(found), sqnr=lowest, outputs=outputs)

    def against_base(self, file: str, base_file: str) -> list[Output]:
        """An output that only one side has is left out, and an axis of one element makes no difference.

        Of new names, the output that is most like a vanished one is taken for that.
        """
        base, head = ([{n: a.squeeze() for n, a in feed.items()} for feed in _by_feed(f)] for f in (base_file, file))
        names = {name: name for name in base[0] if name in head[0]}
        for old in (name for name in base[0] if name not in head[0]):
            likeness = {
                n: lowest_sqnr([compare(n, base[0][old], a)]) or 0 for n, a in head[0].items() if n not in names
            }
            names |= {max(likeness, key=likeness.__getitem__): old} if likeness else {}
        expected = [{new: feed[old] for new, old in names.items()} for feed in base]
        return self._compare(expected, [{name: feed[name] for name in names} for feed in head])

    def random_outputs(self) -> int:
        return len(random_outputs(self.measured))

    def non_finite(self, file: str) -> NonFinite:
        arrays = [array for array in read_arrays(np, file).values() if array.dtype.kind == "f"]
        count = max(1, sum(array.size for array in arrays))
        nan, inf = (sum(int(test(array).sum()) for array in arrays) / count for test in (np.isnan, np.isinf))
        return NonFinite(nan, inf)

    def take_labels(
        self,
        samples: Samples,
        outputs: dict[str, Typed | None],
        inputs: str,
        labels: tuple[str, str] | None,
        classes: ClassNames | None,
    ) -> None:
        """`labels` are a file's copy and its path, or None for class folders."""
        known = {name: typed for name, typed in outputs.items() if typed}
        if len(known) < len(outputs):
            with contextlib.suppress(DaisyError):
                values = self.reference.outputs(samples.first).values()
                known = {name: Typed(a.dtype.name, list(a.shape)) for name, a in zip(outputs, values, strict=False)}
        samples.require_whole_files()
        errors: list[InputError] = []
        narrower = 0
        for classifier, width in find_classifiers(known, samples.first):
            try:
                targets = _targets(samples, classifier, width, inputs, labels, classes)
            except InputError as error:
                errors.append(error)
                narrower = width or 0
                continue
            # Labels that are wrong for the scores would still fit an embedding.
            if not (errors and width) or classes or len(set(targets.classes)) > max(narrower, width // 2):
                self._scoring = Scoring(samples, classifier, width, targets)
                self._position = list(outputs).index(classifier.output)
                return
        raise errors[0]

    def classifier(self) -> Classifier | None:
        return self._scoring.classifier if self._scoring else None

    def write_chunk(self, file: str, with_reference: bool) -> int:
        def reference(feed: Feed) -> Array:
            outputs = self.reference.outputs(feed)
            by_position = list(outputs.values())[min(self._position, len(outputs) - 1)]
            return outputs.get(self._scorer().classifier.output, by_position)

        return self._scorer().write_chunk(file, reference if with_reference else None)

    def add_classes(self, tops: Tops) -> None:
        self._scorer().add(tops)

    def accuracy(self) -> Accuracy:
        return self._scorer().accuracy()

    def _compare(self, expected: list[Feed], found: list[Feed]) -> list[Output]:
        """By name; those whose names differ, by position."""
        names = {name: name for name in found[0]}
        if not expected[0].keys() >= names.keys():
            if len(expected[0]) != len(names):
                raise DaisyError(f"it has {len(expected[0])} outputs, and the model {len(names)} with other names.")
            spare = (name for name in expected[0] if name not in names)
            names = {name: name if name in expected[0] else next(spare) for name in names}
        outputs, drawn = [], random_outputs(self.measured)
        for name, theirs in names.items():
            got = [feed[name] for feed in found]
            output = _compare_feeds(name, got if name in drawn else [feed[theirs] for feed in expected], got)
            outputs.append(Output(name=name, nan=output.nan, inf=output.inf, random=True) if name in drawn else output)
        return outputs

    def _feeds(self) -> list[Feed]:
        return [_as_text(feed) for feed in read_feeds(np, str(self._feeds_file))]

    def _scorer(self) -> Scoring:
        if self._scoring is None:
            raise InputError("it has no labels.")
        return self._scoring


def _targets(
    samples: Samples,
    classifier: Classifier,
    width: int | None,
    inputs: str,
    labels: tuple[str, str] | None,
    classes: ClassNames | None,
) -> Targets:
    files, count = samples.paths(classifier.batch), round(samples.size * classifier.batch)
    names, path = classes.names if classes else [], labels[1] if labels else inputs
    texts = read_labels(*labels, files, count, names, inputs) if labels else from_folders(files, inputs)
    if len(texts) != count:
        raise InputError(
            f"{path} has {len(texts):,} labels, and {inputs} has {count:,} samples. "
            'Give one for each, and call a heading "label".'
        )
    return Targets(path, *as_classes(texts, width, path, classifier.output, classes))


def _compare_feeds(name: str, expected: list[Array], found: list[Array]) -> Output:
    """One output over all feeds or, if it has the wrong shape for one, for that."""
    for due, got in zip(expected, found, strict=True):
        if due.shape != got.shape:
            return compare(name, due, got)
    return compare(name, *(np.concatenate([array.ravel() for array in side]) for side in (expected, found)))


def _by_feed(file: str) -> list[Feed]:
    feeds: dict[str, Feed] = {}
    for key, value in _as_text(read_arrays(np, file)).items():
        number, _, name = key.partition(" ")
        feeds.setdefault(number, {})[name] = value
    return list(feeds.values())


def _as_text(arrays: Feed) -> Feed:
    return {name: value.astype(str) if value.dtype.kind == "O" else value for name, value in arrays.items()}
