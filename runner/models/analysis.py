"""One model's way through the analysis process: load, prepare, collect profiles, explain."""

import posixpath
import statistics
from pathlib import Path

import msgspec
import onnx

from runner.errors import InputError
from runner.models import hub
from runner.models.calibration import write_yardsticks
from runner.models.exchange import INPUTS_FILE, MODEL_FILE, Download, Explanation, Prepared, Yardstick
from runner.models.explaining import Pass, explain, source_nodes
from runner.models.feeding import make_feed, write_feed
from runner.models.graph import Graph, read_graph
from runner.models.layers import identify
from runner.models.loading import check_side_file, default_opset, load_model, side_files
from runner.models.profile import read_profile
from runner.models.rewriting import inline_functions, name_nodes, separate_scopes, upgrade_opset
from runner.models.shapes import Given, declared_inputs
from runner.models.static_shapes import infer_shapes
from runner.models.tracing import Trace, trace
from runner.results.model import Model
from runner.workflow.spec import Inputs


class Analysis:
    def __init__(self) -> None:
        self.shown_as = "The model"
        self._first: Pass | None = None

    def load(self, file: str, shown_as: str) -> list[str]:
        """Returns the names of its side files, which `prepare` expects in the folder "side"."""
        self.shown_as = shown_as
        self._proto = load_model(Path(file), shown_as)
        self._side_files = side_files(self._proto, shown_as)
        return list(self._side_files)

    def prepare(
        self, folder: str, shapes: Given, inputs: object = None, input_files: dict[str, str] | None = None
    ) -> Prepared:
        """Write the copy that is measured, and its inputs."""
        proto, place = self._proto, Path(folder)
        for name, least in self._side_files.items():
            check_side_file(place / "side" / name, least, posixpath.join(posixpath.dirname(self.shown_as), name))
        opset = default_opset(proto)
        notes = name_nodes(proto) + upgrade_opset(proto, self.shown_as)
        try:
            notes += inline_functions(proto)
            separate_scopes(proto.graph)
            self._source = read_graph(proto.graph)
            recipe = None if inputs is None else msgspec.convert(inputs, Inputs)
            feed, feed_notes = make_feed(declared_inputs(proto.graph), self._source, shapes, recipe, input_files or {})
        except InputError as error:
            raise InputError(f"{self.shown_as}: {error}") from None
        tensors = write_feed(feed, place / INPUTS_FILE)
        (place / MODEL_FILE).write_bytes(proto.SerializeToString())
        self._shapes = infer_shapes(proto, self._source, tensors)
        del self._proto
        nodes = source_nodes(self._source, self._shapes)
        self._model = Model(path=self.shown_as, opset=opset, inputs=tensors, nodes=nodes)
        return Prepared(self._model, notes + feed_notes)

    def add_profile(self, profile: str, graph: str | None, runs: list[int], exact: bool = True) -> None:
        """Each pass is traced on its own: nothing promises that two sessions name their kernels alike.

        A graph that is not `exact` is the one that the CPU alone would run.
        """
        optimised, traced = Graph(), Trace({}, {}, {})
        if graph is not None:
            proto = onnx.load(graph, load_external_data=False).graph
            separate_scopes(proto)
            optimised = read_graph(proto)
            traced = trace(self._source, optimised)
        kernels = identify(read_profile(Path(profile), runs), self._source, optimised, traced, exact)
        self._first = self._first or Pass(kernels, optimised, traced)
        for layer_id in kernels.keys() & self._first.kernels.keys():
            kept, new = self._first.kernels[layer_id], kernels[layer_id]
            kept.rounds.append(round(statistics.median(new.times.seconds), 9))
            if kept is not new:
                kept.times.seconds += new.times.seconds

    def explain(self) -> Explanation:
        return explain(self._model, self._source, self._shapes, self._first or Pass({}, Graph(), Trace({}, {}, {})))

    def download(self, url: str, revision: str | None, login: bool) -> Download:
        return hub.download(url, revision, login)

    def yardsticks(self, folder: str) -> list[Yardstick]:
        return write_yardsticks(Path(folder))
