"""peak memory for a model with 2.5 GB of external data (target: the runner's own process under 500 MB)."""

import contextlib
import json
import subprocess
import time

import numpy as np
import onnx
import psutil

from benchmarks.alternating import DAISY

LAYERS, WIDTH = 25, 5000


def write_model(folder):
    random = np.random.default_rng(0)
    weights = []
    with (folder / "weights.bin").open("wb") as file:
        for index in range(LAYERS):
            block = (random.random((WIDTH, WIDTH), np.float32) / WIDTH).tobytes()
            tensor = onnx.TensorProto(name=f"w{index}", dims=[WIDTH, WIDTH], data_type=1, raw_data=b"-")
            onnx.external_data_helper.set_external_data(tensor, "weights.bin", file.tell(), len(block))
            tensor.ClearField("raw_data")
            weights.append(tensor)
            file.write(block)
    nodes = [onnx.helper.make_node("MatMul", [f"t{n}", f"w{n}"], [f"t{n + 1}"]) for n in range(LAYERS)]
    ends = [[onnx.helper.make_tensor_value_info(f"t{n}", 1, [1, WIDTH])] for n in (0, LAYERS)]
    graph = onnx.helper.make_graph(nodes, "large", *ends, weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    (folder / "large.onnx").write_bytes(model.SerializeToString())


def high_water(pid):
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) * 1024
    return 0


def main(folder):
    write_model(folder)
    argv = [DAISY, "profile", folder / "large.onnx", "--measurements", "1", "--json"]
    runner = analysis = 0
    with (folder / "out").open("wb") as out, subprocess.Popen(argv, stdout=out, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            runner = max(runner, high_water(process.pid))
            with contextlib.suppress(psutil.Error):
                children = psutil.Process(process.pid).children()
                analysis = max([analysis, *(high_water(c.pid) for c in children if "models.child" in str(c.cmdline()))])
            time.sleep(0.02)
    result = json.loads((folder / "out").read_bytes())
    assert result["model"]["macs"] == LAYERS * WIDTH**2, result["error"]
    probe, size = result["metrics"]["peak_memory"]["median"], result["model"]["weight_bytes"]
    for name, used in (("runner", runner), ("analysis process", analysis), ("probe", probe)):
        print(f"  {name}: {used / 1e6:.0f} MB, {used / size:.3f} of the weights' {size / 1e6:.0f} MB")
