"""OpenVINO: our latency over that of a bare loop, and the share of the layers' time that has source nodes."""

import os
import statistics
import sys
import time

from benchmarks.alternating import compare, output, profile
from runner.models.onnx.architectures import squeezenet
from runner.models.protocol import INPUTS_FILE
from runner.probe.arrays import read_arrays
from runner.runtimes.openvino.probe import OpenVinoSession
from tests.support import graphs, needs

BARE_LOOP = """
import statistics, sys, time
sys.modules["openvino.tools.ovc"] = None  # It would send telemetry.
import numpy, openvino
settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
model = openvino.Core().compile_model(sys.argv[1], "CPU", settings)
request = model.create_infer_request()
feed = {i.any_name: numpy.random.rand(*i.shape).astype("float32") for i in model.inputs}
times, until = [], time.perf_counter() + 0.3
while time.perf_counter() < until or len(times) < 15:
    started = time.perf_counter()
    request.infer(feed)
    times.append(time.perf_counter() - started)
print(statistics.median(times[len(times) // 5 :]))
"""


def main(folder):
    needs.package("openvino")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})  # Both sides on one core: cores of a shared machine differ.
    for name, proto, pairs in (
        ("SqueezeNet", squeezenet(), 30),
        ("ResNet-50", graphs.with_random_weights("resnet50"), 14),
    ):
        (model := folder / f"{name}.onnx").write_bytes(proto.SerializeToString())
        measure(model, pairs)
        alternate(model)
    os.sched_setaffinity(0, cores)


def measure(model, pairs):
    results = []

    def ours():
        results.append(profile(model, "--runtime", "openvino", "--measurements", 1))
        return results[-1]["latency"]["median"]

    compare(model.stem, ours, lambda: float(output(sys.executable, "-c", BARE_LOOP, model)), pairs)
    totals = [sum(layer["seconds"] for layer in each["layers"]) for each in results]
    traced = [sum(layer["seconds"] for layer in each["layers"] if layer["nodes"]) for each in results]
    shares = [part / total for part, total in zip(traced, totals, strict=True)]
    sums = statistics.median(total / each["latency"]["median"] for total, each in zip(totals, results, strict=True))
    print(f"    with source nodes: {statistics.median(shares):.1%}, at least {min(shares):.1%}")
    print(f"    the layers' sum over the latency: {sums:.2f}")


def alternate(model):
    """Our session and a bare request in one process, a sample each in turn, so that the machine's drift cancels."""
    graphs.prepare(model, model.parent)
    (session := OpenVinoSession()).configure(str(model), 1, [], {})
    session.load(str(model.parent / INPUTS_FILE), None)
    session.warm_up(None)
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = sys.modules["openvino"].Core().compile_model(model, "CPU", settings).create_infer_request()
    feed = read_arrays(model.parent / INPUTS_FILE)

    def bare():
        request.infer(feed)  # Ours has had the caches meanwhile.
        started = time.perf_counter()
        request.infer(feed)
        return time.perf_counter() - started

    compare("  in turns", lambda: session.sample().seconds, bare, 100)
