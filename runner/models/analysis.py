"""An ONNX model in the analysis process: load, prepare, perhaps quantize, collect profiles, explain, check."""

import posixpath
import statistics
import tempfile
from pathlib import Path

import msgspec
import onnx

from runner.errors import InputError
from runner.models.analysing import Analysing
from runner.models.exchange import (
    CHECKED_FILE,
    INPUTS_FILE,
    MODEL_FILE,
    ORIGINS_FILE,
    QUANTIZED_FILE,
    Explanation,
    Prepared,
    Yardstick,
)
from runner.models.explaining import Pass, explain, source_nodes
from runner.models.feeding import write_feed
from runner.models.graph import Graph, read_graph
from runner.models.layers import identify
from runner.models.loading import check_side_file, default_opset, load_model, side_files
from runner.models.onnx_checking import OnnxChecking, cover_key
from runner.models.origins import Origins, as_in_source
from runner.models.profile import read_profile
from runner.models.reference import Reference
from runner.models.rewriting import fix_input_shapes, inline_functions, name_nodes, separate_scopes, upgrade_opset
from runner.models.samples import Intake
from runner.models.shapes import Given, declared_inputs
from runner.models.static_shapes import infer_shapes
from runner.models.tracing import Trace, read_optimised, trace
from runner.models.weights import onnx_weights
from runner.models.yardsticks import write_yardsticks
from runner.results.model import Model
from runner.workflow.spec import Quantize


class Analysis(Analysing):
    advice = "See whether onnx.checker accepts it."
    checking: OnnxChecking

    def __init__(self) -> None:
        self._first: Pass | None = None
        self._origins: Origins | None = None

    def load(self, file: str, shown_as: str) -> list[str]:
        """Returns the names of its side files, which `prepare` expects in the folder "side"."""
        self.shown_as = shown_as
        self._proto = load_model(Path(file), shown_as)
        self._side_files = side_files(self._proto, shown_as)
        return list(self._side_files)

    def prepare(
        self,
        folder: str,
        shapes: Given,
        inputs: object = None,
        input_files: dict[str, str] | None = None,
        labelled: bool = False,
        heads: object = None,
    ) -> Prepared:
        """Write the copy that is measured, and its inputs."""
        proto, place = self._proto, Path(folder)
        for name, least in self._side_files.items():
            check_side_file(place / "side" / name, least, posixpath.join(posixpath.dirname(self.shown_as), name))
        opset = default_opset(proto)
        notes = name_nodes(proto) + upgrade_opset(proto, self.shown_as)
        self._begin(folder, inputs, input_files, heads)
        with self._about_it():
            notes += inline_functions(proto)
            separate_scopes(proto.graph)
            self._source = source = read_graph(proto.graph)
            self._intake = Intake(self._twinned(declared_inputs(proto.graph)), source, shapes)
            feed, feed_notes = self._timed_feed(labelled)
        tensors = write_feed(feed, place / INPUTS_FILE)
        (place / MODEL_FILE).write_bytes(proto.SerializeToString())
        self._outputs = [entry.name for entry in proto.graph.output]
        self._shapes = infer_shapes(proto, source, tensors)
        del self._proto
        self._model = Model(path=self.shown_as, opset=opset, inputs=tensors, nodes=source_nodes(source, self._shapes))
        reference = Reference(place / MODEL_FILE, source, place / "side" if self._side_files else None, given=False)
        self.checking = OnnxChecking(reference, source, place / CHECKED_FILE)
        return Prepared(self._model, notes + feed_notes, self._write_checked(feed))

    def take_reference(self, file: str, shown_as: str) -> None:
        proto = load_model(Path(file), shown_as)
        if side_files(proto, shown_as):
            raise InputError(f"reference: {shown_as} keeps its weights in other files. Save it as one file.")
        name_nodes(proto)
        upgrade_opset(proto, shown_as)
        Path(file).unlink()
        Path(file).write_bytes(proto.SerializeToString())
        self.checking.reference = Reference(Path(file), read_graph(proto.graph), None, given=True)

    def quantize(
        self, how: object, calibration: str | None, files: dict[str, str], symmetric: bool, folder: str
    ) -> None:
        """Write the quantized model and its origins into the folder."""
        from runner.models.quantizing import quantize

        options = msgspec.convert(how, Quantize)
        with self._about_it(), tempfile.TemporaryDirectory(dir=self._place) as scratch:
            feeds = self._calibration(calibration, files, options.samples) if options.type == "int8" else iter(())
            model, origins = quantize(self._whole(), self._source, options, feeds, Path(scratch), symmetric=symmetric)
        Path(folder, QUANTIZED_FILE).write_bytes(model.SerializeToString())
        Path(folder, ORIGINS_FILE).write_bytes(msgspec.json.encode(origins))

    def measure_instead(self, folder: str) -> None:
        """Profiles will be of the quantized model in that folder."""
        proto = onnx.load(Path(folder, QUANTIZED_FILE))
        self._origins = msgspec.json.decode(Path(folder, ORIGINS_FILE).read_bytes(), type=Origins)
        self._source = self.checking.measured = read_graph(proto.graph)
        self._shapes = infer_shapes(proto, self._source, self._model.inputs)

    def write_for_compiler(self, file: str) -> None:
        """As one file, with the timed inputs' shapes fixed and all others inferred."""
        Path(file).write_bytes(self._fixed(self._whole()).SerializeToString())

    def weights(self) -> list[str]:
        return onnx_weights(self._place / MODEL_FILE, self._place / "side")

    def producers(self) -> dict[str, str]:
        """The node that makes each tensor."""
        return {tensor: node.name for tensor, node in self._source.producer.items()}

    def add_profile(self, profile: str, graph: str | None, runs: list[int], exact: bool = True) -> None:
        """Each pass is traced on its own: nothing promises that two sessions name their kernels alike.

        A graph that is not `exact` is the one that the CPU alone would run.
        """
        optimised, traced = Graph(), Trace({}, {}, {})
        if graph is not None:
            optimised = read_optimised(graph)
            traced = trace(self._source, optimised)
        kernels = identify(read_profile(Path(profile), runs), self._source, optimised, traced, exact)
        self._first = self._first or Pass(kernels, optimised, traced)
        for layer_id in kernels.keys() & self._first.kernels.keys():
            kept, new = self._first.kernels[layer_id], kernels[layer_id]
            kept.rounds.append(round(statistics.median(new.times.seconds), 9))
            if kept is not new:
                kept.times.seconds += new.times.seconds

    def explain(self) -> Explanation:
        run, model = self._first or Pass({}, Graph(), Trace({}, {}, {})), self._model
        if self._origins:
            model = msgspec.structs.replace(model, nodes=source_nodes(self._source, self._shapes))
        explanation = explain(model, self._source, self._shapes, run)
        ids = as_in_source(explanation, self._origins, self._intake.graph, self._model.nodes) if self._origins else {}
        self.checking.layer_ids = {cover_key(k.times.op, k.nodes): ids.get(i, i) for i, k in run.kernels.items()}
        return explanation

    def yardsticks(self, folder: str) -> list[Yardstick]:
        return write_yardsticks(Path(folder))

    def _fixed(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        fix_input_shapes(proto.graph, self._model.inputs)
        return onnx.shape_inference.infer_shapes(proto)

    def _whole(self) -> onnx.ModelProto:
        proto = onnx.load(self._place / MODEL_FILE, load_external_data=False)
        onnx.load_external_data_for_model(proto, str(self._place / "side"))
        return proto
