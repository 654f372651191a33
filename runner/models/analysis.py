"""One model's way through the analysis process: load, prepare, collect profiles, explain."""

import json
import posixpath
from pathlib import Path

import numpy as np
import onnx

from runner.errors import InputError
from runner.models.exchange import INPUTS_FILE, MODEL_FILE, Explanation, Prepared
from runner.models.generating import generate
from runner.models.graph import Graph, read_graph
from runner.models.layers import TimedKernel, identify, to_layer
from runner.models.loading import check_side_file, default_opset, load_model, side_files
from runner.models.profile import read_profile
from runner.models.rewriting import name_nodes, separate_scopes, upgrade_opset
from runner.models.shapes import Given, choose_shapes, declared_inputs
from runner.models.tracing import Trace, trace
from runner.results.model import Model, SourceNode, Tensor

UNTRACED_NOTE_SHARE = 0.01


class Analysis:
    def __init__(self) -> None:
        self.shown_as = "The model"
        self._kernels: dict[str, TimedKernel] = {}
        self._trace = Trace({}, {}, {})

    def load(self, file: str, shown_as: str) -> list[str]:
        """Returns the names of its side files, which `prepare` expects in the folder "side"."""
        self.shown_as = shown_as
        self._proto = load_model(Path(file), shown_as)
        self._side_files = side_files(self._proto, shown_as)
        return list(self._side_files)

    def prepare(self, folder: str, shapes: Given) -> Prepared:
        """Write the copy that is measured, and its inputs."""
        proto, place = self._proto, Path(folder)
        for name, least in self._side_files.items():
            check_side_file(place / "side" / name, least, posixpath.join(posixpath.dirname(self.shown_as), name))
        opset = default_opset(proto)
        notes = name_nodes(proto) + upgrade_opset(proto, self.shown_as)
        separate_scopes(proto.graph)
        try:
            self._source = read_graph(proto.graph)
            inputs = self._write_inputs(place / INPUTS_FILE, shapes, notes)
        except InputError as error:
            raise InputError(f"{self.shown_as}: {error}") from None
        (place / MODEL_FILE).write_bytes(proto.SerializeToString())
        del self._proto
        nodes = [SourceNode(id=node.name, op=node.op) for node in self._source.nodes]
        self._model = Model(path=self.shown_as, files=[], opset=opset, inputs=inputs, nodes=nodes)
        return Prepared(self._model, notes)

    def add_profile(self, profile: str, graph: str | None, runs: list[int]) -> None:
        """Each pass is traced on its own: nothing promises that two sessions name their kernels alike."""
        optimised = Graph()
        if graph is not None:
            proto = onnx.load(graph, load_external_data=False).graph
            separate_scopes(proto)
            optimised = read_graph(proto)
            self._trace = trace(self._source, optimised)
        for layer_id, kernel in identify(
            read_profile(Path(profile), runs), self._source, optimised, self._trace
        ).items():
            if layer_id in self._kernels:
                self._kernels[layer_id].times.seconds += kernel.times.seconds
            else:
                self._kernels[layer_id] = kernel

    def explain(self) -> Explanation:
        layers = [to_layer(layer_id, kernel) for layer_id, kernel in self._kernels.items()]
        for entry, node in zip(self._model.nodes, self._source.nodes, strict=True):
            entry.removed = self._trace.removed.get(node)
        notes = []
        total = sum(layer.seconds for layer in layers)
        untraced = sum(layer.seconds for layer in layers if layer.origin == "untraced")
        if untraced > UNTRACED_NOTE_SHARE * total:
            notes.append(f"{untraced / total:.0%} of the layers' time could not be traced to nodes of the model.")
        if not layers:
            notes.append("The runtime's profile has no kernels: the model does no work, or too much to record.")
        return Explanation(self._model, layers, notes)

    def _write_inputs(self, file: Path, given: Given, notes: list[str]) -> list[Tensor]:
        declared = declared_inputs(self._proto.graph)
        shapes, shape_notes = choose_shapes(declared, given)
        made = [generate(entry, shapes[entry.name], self._source) for entry in declared]
        notes += [*shape_notes, *(note for _, note in made if note)]
        # Input names can hold anything, so the arrays go by position.
        np.savez(file, *(array for array, _ in made), names=json.dumps([entry.name for entry in declared]))
        return [
            Tensor(entry.name, "string" if array.dtype.kind == "U" else array.dtype.name, list(array.shape))
            for entry, (array, _) in zip(declared, made, strict=True)
        ]
