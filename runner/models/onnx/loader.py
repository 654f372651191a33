"""Reading an ONNX file without its external weights, or saying what the file is instead."""

import math
import posixpath
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from runner.errors import InputError
from runner.models.impostors import LFS_POINTER, impostor
from runner.models.work import SMALL_CONSTANT

MAX_FILE_BYTES = 2**31  # Protocol buffers stop here.


def load_model(file: Path, shown_as: str) -> onnx.ModelProto:
    size = file.stat().st_size
    if size == 0:
        raise InputError(f"{shown_as} is empty (0 bytes), not a model. Export or upload it again.")
    if size >= MAX_FILE_BYTES:
        raise InputError(f"{shown_as} is over 2 GB, which one ONNX file cannot be. Save it with external data.")
    content = file.read_bytes()
    model = onnx.ModelProto()
    try:
        model.ParseFromString(content)
    except DecodeError:
        model.Clear()
    if not (model.graph.output and model.opset_import):
        raise InputError(f"{shown_as} {_what_it_is(content[:512], size)}")
    return model


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield the graph and the bodies of its If, Loop and Scan nodes, at any depth."""
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from all_graphs(body)


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [g for attribute in node.attribute for g in ([attribute.g] if attribute.HasField("g") else attribute.graphs)]


def external_data(model: onnx.ModelProto, shown_as: str) -> dict[str, int]:
    """Return the files that hold the model's external data, each with its minimum size."""
    sizes: dict[str, int] = {}
    for tensor in all_tensors(model):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        fields = {entry.key: entry.value for entry in tensor.external_data}
        name = posixpath.normpath(fields.get("location", ""))
        if name.startswith("/") or name.partition("/")[0] in (".", ".."):
            raise InputError(
                f'{shown_as}: the data of "{tensor.name}" is at "{name}", outside the model\'s folder. '
                "Save the model with its side files beside it."
            )
        end = int(fields.get("offset", 0)) + int(fields.get("length", 0))
        sizes[name] = max(sizes.get(name, 0), end)
    return sizes


def check_external_data(model: onnx.ModelProto, folder: Path, shown_as: str) -> None:
    for name, min_bytes in external_data(model, shown_as).items():
        file, path = folder / name, posixpath.join(posixpath.dirname(shown_as), name)
        with file.open("rb") as opened:
            if opened.read(len(LFS_POINTER)) == LFS_POINTER:
                raise InputError(f'{path} is a Git LFS pointer, not weights. Run "git lfs pull" and upload it again.')
        if (size := file.stat().st_size) < min_bytes:
            raise InputError(f"{path} is cut off: it has {size:,} of {min_bytes:,} bytes. Upload it again.")


def inline_small_data(model: onnx.ModelProto, folder: Path) -> None:
    """Read small constants from external data into the model. Shapes, axes and scales are needed to understand it."""
    for tensor in all_tensors(model):
        if math.prod(tensor.dims) <= SMALL_CONSTANT:
            inline_data(tensor, folder)


def inline_data(tensor: onnx.TensorProto, folder: Path) -> None:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def default_opset(model: onnx.ModelProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    in_functions = [node for function in model.functions for node in function.node]
    roots = [model.graph, *(body for node in in_functions for body in bodies(node))]
    graphs = [graph for root in roots for graph in all_graphs(root)]
    for graph in graphs:
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
    for node in (*in_functions, *(node for graph in graphs for node in graph.node)):
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def _what_it_is(start: bytes, size: int) -> str:
    if found := impostor(start):
        return found
    if start[4:8] == b"TFL3":
        return 'is a TFLite model. Call it .tflite, and leave "runtime" out or set it to litert.'
    if start[4:8] == b"ORTM":
        return "is in ONNX Runtime's own .ort format, not an ONNX model. Export it to ONNX first."
    if start[0] == 0x08:  # Every ONNX file starts with its IR version, field 1.
        return f"is cut off or corrupt: its {size:,} bytes start like a model but are not one. Upload it again."
    return "is not an ONNX model, or is corrupt. Check the path, or export it again."
