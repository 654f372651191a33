"""the time to prepare, trace and explain 10,000 nodes over that for 1,000 (target: at most 12)."""

import contextlib
import json
import time
from types import NoneType

from benchmarks.alternating import compare
from runner.deadline import Deadline
from runner.measure.analysis_process import start_analyst
from runner.measure.onnx_model import OnnxModel
from runner.models.exchange import INPUTS_FILE, MODEL_FILE, Explanation, Prepared
from runner.probe.onnx_session import OnnxSession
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
    session = OnnxSession()
    session.load(str(folder / MODEL_FILE), str(folder / INPUTS_FILE), 1, [], {}, str(folder))
    session.warm_up(INFERENCES - 1)
    session.finish()
    assert len(json.loads((folder / "profile.json").read_bytes())) > nodes
    return folder


def analyse(folder):
    """In the real analysis process, whose start is left out."""
    deadline = Deadline(600, "too slow")
    analyst = start_analyst(OnnxModel.analysis, folder, deadline, "m", hidden=[], trusted=True, gives_way=False)
    with contextlib.closing(analyst):
        analyst.call("yardsticks", list, folder=str(folder))
        started = time.perf_counter()
        analyst.call("load", list, file=str(folder / "given.onnx"), shown_as="m")
        analyst.call("prepare", Prepared, folder=str(folder), shapes={})
        files = {"profile": str(folder / "profile.json"), "graph": str(folder / "optimised.onnx")}
        analyst.call("add_profile", NoneType, **files, runs=list(range(INFERENCES)))
        analyst.call("explain", Explanation)
        return time.perf_counter() - started


def main(folder):
    small, large = record(folder / "small", 1000), record(folder / "large", 10_000)
    compare("10,000 nodes", lambda: analyse(large), lambda: analyse(small), 9)
