"""Checking an ONNX model, which can also be done layer by layer."""

import numpy as np

from runner.models.checking import Checking
from runner.models.exchange import Tensors
from runner.models.graph import Node
from runner.models.layer_errors import find_taps, measure_errors
from runner.models.reference import Reference
from runner.models.tracing import read_optimised, trace
from runner.probe.arrays import read_arrays

CoverKey = tuple[str, ...]
"""Its operator and the nodes that it covers. Unlike its name, that is the same in every session."""


def cover_key(op: str, nodes: list[Node]) -> CoverKey:
    return op, *(node.name for node in nodes)


class OnnxChecking(Checking):
    reference: Reference
    layer_ids: dict[CoverKey, str]

    def choose_tensors(self, graph: str) -> Tensors:
        self._optimised = read_optimised(graph)
        self._traced = trace(self.measured, self._optimised)
        self._taps = find_taps(self._optimised, self._traced, self.measured, self.reference)
        wanted = [tap.tensor for tap in self._taps]
        return Tensors(self._worst, wanted, [name for name in wanted if name not in self._optimised.outputs])

    def layer_errors(self, file: str) -> dict[str, tuple[float, float]]:
        """By layer: its SQNR, and its own."""
        ran, feed = read_arrays(np, file), self._feeds()[self._worst]
        errors = measure_errors(self._taps, ran, feed, (self.measured, self._optimised), self.reference)
        keys = {kernel: cover_key(kernel.op, self._traced.covers[kernel]) for kernel in errors}
        return {self.layer_ids[key]: errors[kernel] for kernel, key in keys.items() if key in self.layer_ids}
