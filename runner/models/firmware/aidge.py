"""Getting a model ready for Aidge, and reading what it made."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from runner.errors import DaisyError, one_line
from runner.models.firmware.exchange import AIDGE, Choices, Export, Port, Step
from runner.models.generating import Array
from runner.resources import resource_folder
from runner.results.model import Tensor

STEPS = 127
"""Its int8 networks take values from -1 to 1, times this."""
_WEIGHTED = ("Conv", "Gemm")


def export(
    model: onnx.ModelProto,
    ports: list[Tensor],
    choices: Choices,
    samples: Array,
    calibration: Array | None,
    folder: Path,
) -> tuple[Export, Array | None]:
    """`ports` are the input and the output. For int8, also its own simulation's outputs, in steps, for `samples`."""
    names = [node.name for node in model.graph.node]
    _refuse_known_faults(model, is_int8=calibration is not None)
    _tidy(model)
    reach = 1.0 if calibration is None else float(np.abs(calibration).max()) or 1.0
    if calibration is not None:
        _scale_input(model, reach)
        np.save(folder / "calibration.npy", calibration / reach)
    np.save(folder / "samples.npy", samples / reach)
    onnx.save(model, folder / "model.onnx")
    asked = {"libs": choices.libs, "heuristic": choices.heuristic, "layout": choices.layout}
    template = str(resource_folder("templates") / "firmware/forward.jinja")
    (folder / "asked.json").write_text(json.dumps(asked | {"template": template, "int8": calibration is not None}))
    _run(folder, names)
    made = json.loads((folder / "made.json").read_bytes())
    _gather(folder / "code")
    first = Port(dtype="float32", shape=ports[0].shape, channels_last=made["input_is_last"])
    if calibration is not None:
        first.dtype, first.scale = "int8", reach / STEPS
    last = Port(dtype=made["output_type"], shape=ports[1].shape, channels_last=made["output_is_last"])
    steps = [Step(kernel, lib, [names[at] for at in nodes]) for kernel, lib, nodes in made["steps"]]
    found = Export(generator=AIDGE, version=metadata.version("aidge-core"), inputs=[first], outputs=[last], steps=steps)
    return found, None if calibration is None else np.load(folder / "simulated.npy").reshape(-1, *last.shape)


def _run(folder: Path, names: list[str]) -> None:
    argv = [sys.executable, "-P", str(Path(__file__).with_name("aidge_child.py")), str(folder)]
    env = os.environ | {"PYTHONHASHSEED": "0", "MPLBACKEND": "agg", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, errors="replace", input="")
    if done.returncode:
        last = [f"status {done.returncode}", *(done.stdout + done.stderr).strip().splitlines()][-1]
        last = re.sub(r"\x1b\[\d+m|^[\w.]+Error: | in /\S+", "", last)
        raise DaisyError(one_line(re.sub(r"\bn(\d+)n", lambda found: names[int(found[1])], last), 300))


def _refuse_known_faults(model: onnx.ModelProto, *, is_int8: bool) -> None:
    """It has exported these without complaint, and wrongly."""
    ranks = {tensor.name: len(tensor.dims) for tensor in model.graph.initializer}
    for node in model.graph.node:
        pads = next((list(each.ints) for each in node.attribute if each.name == "pads"), [])
        faults = {
            "a one-dimensional Conv": node.op_type == "Conv" and ranks.get(node.input[1]) == 3,
            "uneven padding": pads[: len(pads) // 2] != pads[len(pads) // 2 :],
            "a padded AveragePool": node.op_type == "AveragePool" and any(pads),
            "a Softmax in int8; leave that to the application": node.op_type == "Softmax" and is_int8,
        }
        if fault := next(filter(faults.get, faults), None):
            raise DaisyError(f'"{node.name}" has what it gets wrong, {fault}')


def _tidy(model: onnx.ModelProto) -> None:
    """Into the spellings that it knows. It loses some names, so nodes get ones that can be found in what is left."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in (*graph.value_info, *graph.output)}
    for number, node in enumerate(graph.node):
        node.name, given = f"n{number}n", {each.name: each for each in node.attribute}
        readers = {other.op_type for other in graph.node if node.output[0] in other.input}
        is_matrix = ranks.get(node.output[0]) == 2
        if node.op_type == "MatMul" and is_matrix and node.input[1] in weights:
            node.op_type = "Gemm"
        if node.op_type == "Gemm" and len(node.input) == 2 and node.input[1] in weights:
            columns = weights[node.input[1]].dims[0 if "transB" in given and given["transB"].i else 1]
            graph.initializer.append(numpy_helper.from_array(np.zeros(columns, np.float32), f"bias_{number}"))
            node.input.append(f"bias_{number}")
        if node.op_type == "Reshape" and is_matrix and readers and readers <= {"Gemm", "MatMul"}:
            node.CopyFrom(helper.make_node("Flatten", node.input[:1], node.output, node.name))
        if node.op_type == "Gemm" and node.input[1] in weights and not ("transB" in given and given["transB"].i):
            turned = numpy_helper.to_array(weights[node.input[1]]).T.copy()
            graph.initializer.append(numpy_helper.from_array(turned, f"turned_{number}"))
            kept = [each for name, each in given.items() if name != "transB"]
            del node.attribute[:]
            node.input[1] = f"turned_{number}"
            node.attribute.extend([*kept, helper.make_attribute("transB", 1)])
    used = {name for node in graph.node for name in node.input}
    kept_weights = [tensor for tensor in graph.initializer if tensor.name in used]
    del graph.initializer[:]
    graph.initializer.extend(kept_weights)
    graph.name = "model"


def _scale_input(model: onnx.ModelProto, reach: float) -> None:
    """So that it takes its inputs divided by `reach`."""
    graph, names = model.graph, [model.graph.input[0].name]
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if not set(node.input) & set(names):
            continue
        if node.op_type in ("Flatten", "Reshape", "Transpose", "MaxPool", "AveragePool"):
            names += node.output
        elif node.op_type in _WEIGHTED and node.input[1] in weights:
            scaled = numpy_helper.to_array(weights[node.input[1]]) * np.float32(reach)
            graph.initializer.append(numpy_helper.from_array(scaled, f"scaled_{node.name}"))
            node.input[1] = f"scaled_{node.name}"
        else:
            raise DaisyError(f"for int8, the input must go to a Conv or a Gemm, and not to a {node.op_type}")


def _gather(code: Path) -> None:
    """Into one source file, which compiles several times as fast."""
    parts = sorted((code / "dnn/src").rglob("*.cpp"))
    (code / "model.cpp").write_text("".join(f'#include "{part.relative_to(code)}"\n' for part in parts))
