"""The analysis process's part in checking that a model computes the right thing."""

import contextlib
from pathlib import Path

import numpy as np
import onnx

from runner.errors import DaisyError, InputError
from runner.models import labels as label_files
from runner.models.closeness import compare
from runner.models.exchange import Classifier, Tensors
from runner.models.generating import Array
from runner.models.graph import Graph, Node, read_graph
from runner.models.layer_errors import find_taps, measure_errors
from runner.models.reference import Reference, random_outputs
from runner.models.rewriting import separate_scopes
from runner.models.samples import Feed, Samples
from runner.models.scoring import Scoring, Tops, find_classifier
from runner.models.static_shapes import Typed
from runner.models.tracing import trace
from runner.probe.arrays import read_arrays
from runner.results.correctness import Accuracy, Output, ReferenceKind

KernelKey = tuple[str, ...]
"""Its operator and the nodes that it covers. Unlike its name, that is the same in every session."""


def kernel_key(op: str, nodes: list[Node]) -> KernelKey:
    return op, *(node.name for node in nodes)


class Checking:
    def __init__(self, reference: Reference, measured: Graph, inputs_file: Path) -> None:
        self.reference, self.measured = reference, measured
        self.layer_ids: dict[KernelKey, str] = {}
        self._inputs_file = inputs_file
        self._scoring: Scoring | None = None

    def against_reference(self, file: str) -> tuple[ReferenceKind, list[Output]]:
        return self.reference.kind, self._compare(self.reference.outputs(self._feed()), _read(file))

    def against_base(self, file: str, base_file: str) -> list[Output]:
        return self._compare(_read(base_file), _read(file))

    def take_labels(
        self, samples: Samples, outputs: dict[str, Typed | None], inputs: str, labels: str, copy: str | None
    ) -> None:
        """`copy` is None for class folders."""
        known = {name: typed for name, typed in outputs.items() if typed}
        if len(known) < len(outputs):
            with contextlib.suppress(DaisyError):
                values = self.reference.outputs(samples.first).values()
                known = {name: Typed(a.dtype.name, list(a.shape)) for name, a in zip(outputs, values, strict=False)}
        classifier, classes = find_classifier(known, samples.first)
        if copy is None:
            texts = label_files.from_folders(samples.paths, inputs)
        else:
            texts = label_files.read_labels(copy, labels, samples.paths, round(samples.size * classifier.batch))
        self._scoring = Scoring(samples, classifier, classes, texts, (inputs, inputs if copy is None else labels))
        self._position = list(outputs).index(classifier.output)

    def classifier(self) -> Classifier | None:
        return self._scoring.classifier if self._scoring else None

    def write_chunk(self, file: str, with_reference: bool) -> int:
        def reference(feed: Feed) -> Array:
            outputs = self.reference.outputs(feed)
            return outputs.get(
                self._scorer().classifier.output, [*outputs.values()][min(self._position, len(outputs) - 1)]
            )

        return self._scorer().write_chunk(file, reference if with_reference else None)

    def add_classes(self, tops: Tops) -> None:
        self._scorer().add(tops)

    def accuracy(self) -> Accuracy:
        return self._scorer().accuracy()

    def choose_tensors(self, graph: str) -> Tensors:
        proto = onnx.load(graph, load_external_data=False).graph
        separate_scopes(proto)
        self._optimised = read_graph(proto)
        self._traced = trace(self.measured, self._optimised)
        self._taps = find_taps(self._optimised, self._traced, self.measured, self.reference)
        wanted = [tap.tensor for tap in self._taps]
        return Tensors(wanted, [name for name in wanted if name not in self._optimised.outputs])

    def layer_errors(self, file: str) -> dict[str, tuple[float, float]]:
        """By layer: its SQNR, and its own."""
        errors = measure_errors(self._taps, _read(file), self._feed(), (self.measured, self._optimised), self.reference)
        keys = {kernel: kernel_key(kernel.op, self._traced.covers[kernel]) for kernel in errors}
        return {self.layer_ids[key]: errors[kernel] for kernel, key in keys.items() if key in self.layer_ids}

    def _compare(self, expected: dict[str, Array], found: dict[str, Array]) -> list[Output]:
        """By name or, if those differ, by position."""
        if not expected.keys() >= found.keys():
            if len(expected) != len(found):
                raise DaisyError(f"it has {len(expected)} outputs, and the model {len(found)} with other names.")
            expected = dict(zip(found, expected.values(), strict=True))
        outputs, drawn = [], random_outputs(self.measured)
        for name, value in found.items():
            output = compare(name, value if name in drawn else expected[name], value)
            outputs.append(Output(name=name, nan=output.nan, inf=output.inf, random=True) if name in drawn else output)
        return outputs

    def _feed(self) -> Feed:
        return _read(str(self._inputs_file))

    def _scorer(self) -> Scoring:
        if self._scoring is None:
            raise InputError("it has no labels.")
        return self._scoring


def _read(file: str) -> dict[str, Array]:
    return {
        name: value.astype(str) if value.dtype.kind == "O" else value for name, value in read_arrays(np, file).items()
    }
