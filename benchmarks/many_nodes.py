"""the time to prepare, trace and explain 10,000 nodes over that for 1,000 (target: at most 12)."""

import contextlib
import json
import time

from benchmarks.alternating import compare
from runner.deadline import Deadline
from runner.measure.model.analysis_process import start_analysis
from runner.models.protocol import INPUTS_FILE, ONNX_FILE, GivenInputs
from runner.runtimes.onnxruntime.probe import OrtSession
from runner.runtimes.onnxruntime.protocol import OrtCalls
from tests.support import graphs

INFERENCES = 3


def record(folder, nodes):
    """A residual network of that many nodes, with a real profile and optimised graph of it."""
    folder.mkdir()
    blocks = range(nodes // 4)
    body = "\n".join(
        f"a{n} = Conv(t{n}, w{n})\n b{n} = Add(a{n}, t{n})\n c{n} = Relu(b{n})\n t{n + 1} = Sin(c{n})" for n in blocks
    )
    text = f"g (float[1,16,4,4] t0) => (float[1,16,4,4] t{len(blocks)}) {{ {body} }}"
    graphs.prepare(graphs.model(text, **{f"w{n}": (16, 16, 1, 1) for n in blocks}), folder)
    session = OrtSession()
    session.configure(str(folder / ONNX_FILE), 1, [], {})
    session.load(str(folder / INPUTS_FILE), str(folder))
    session.warm_up(INFERENCES - 1)
    session.save_profile()
    assert len(json.loads((folder / "profile.json").read_bytes())) > nodes
    return folder


def analyse(folder):
    """In the real analysis process, whose start is left out."""
    deadline = Deadline(600, "too slow")
    client = start_analysis(OrtCalls, folder, deadline, "m", hidden=[], trusted=True, gives_way=False)
    with contextlib.closing(client):
        client.call.peak_models(str(folder))
        started = time.perf_counter()
        client.call.load(str(folder / "given.onnx"), "m")
        client.call.prepare(str(folder), GivenInputs())
        client.call.add_profile(str(folder / "profile.json"), str(folder / "optimised.onnx"), list(range(INFERENCES)))
        client.call.explain()
        return time.perf_counter() - started


def main(folder):
    small, large = record(folder / "small", 1000), record(folder / "large", 10_000)
    compare("10,000 nodes", lambda: analyse(large), lambda: analyse(small), 9)
