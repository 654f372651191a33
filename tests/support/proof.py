"""Proving a trace by value: each kernel's output must equal the source tensor it is said to be."""

import numpy as np
import onnx
import onnxruntime

from runner.models.onnx.fusion import trace
from runner.models.onnx.graph import read_graph
from runner.models.protocol import INPUTS_FILE, ONNX_FILE
from runner.probe.arrays import read_arrays
from tests.support.graphs import prepare


def claims(source, folder):
    """For each tensor that a kernel writes: the kernel, its value, and the value of its source tensor."""
    prepare(source, folder)
    options = _options(onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL)
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(folder / ONNX_FILE, options)
    feed = read_arrays(folder / INPUTS_FILE)
    original, optimised = onnx.load(folder / ONNX_FILE), onnx.load(folder / "optimised.onnx")
    traced = trace(read_graph(original.graph), read_graph(optimised.graph))
    written = [(kernel, name) for kernel in traced.covers for name in kernel.outputs if name in traced.stands_for]
    expected = _values(original, {traced.stands_for[name] for _, name in written}, feed)
    actual = _values(optimised, {name for _, name in written}, feed)
    return traced, [(kernel, actual[name], expected[traced.stands_for[name]]) for kernel, name in written]


def same_values(actual, expected, tolerance=1e-3):
    """In any of the layouts that the runtime uses."""
    scale = float(np.abs(expected.astype(np.float64)).max(initial=1e-12))
    return any(
        form.size == expected.size
        and np.allclose(form.reshape(expected.shape), expected, rtol=0, atol=tolerance * scale)
        for form in _layouts(actual, expected)
    )


def _layouts(actual, expected):
    yield actual
    if actual.ndim == expected.ndim == 4:
        n, c, h, w = actual.shape
        blocked = [actual.reshape(n, c // size, h, w, size) for size in (4, 8, 16) if c % size == 0]
        for form in (actual, *(array.transpose(0, 1, 4, 2, 3).reshape(actual.shape) for array in blocked)):
            yield from (form[:, : expected.shape[1]], form.transpose(0, 3, 1, 2), form.transpose(0, 2, 3, 1))


def _options(level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level, options.intra_op_num_threads = level, 3, 1
    return options


def _values(proto, names, feed):
    names = sorted(names - feed.keys())
    outputs = {entry.name for entry in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    # A saved graph of IR 3 still lists the weights that were folded away as inputs.
    weights = {tensor.name for tensor in proto.graph.initializer}
    for entry in [entry for entry in proto.graph.input if entry.name not in {*feed, *weights}]:
        proto.graph.input.remove(entry)
    options = _options(onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return feed | dict(zip(names, session.run(names, feed), strict=True))
