"""our latency over that of a bare ONNX Runtime loop, each in a fresh process (target: within 3%)."""

import os
import sys

from benchmarks.alternating import compare, output, profile, tiny_model
from runner.models.onnx.architectures import squeezenet

PAIRS = 50
BARE_LOOP = """
import statistics, sys, time
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
feed = {i.name: numpy.random.rand(*i.shape).astype("float32") for i in session.get_inputs()}
times, until = [], time.perf_counter() + 0.3
while time.perf_counter() < until:
    started = time.perf_counter()
    session.run(None, feed)
    times.append(time.perf_counter() - started)
print(statistics.median(times[len(times) // 5 :]))
"""


def main(folder):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})  # Both sides on one core: cores of a shared machine differ.
    (folder / "squeezenet.onnx").write_bytes(squeezenet().SerializeToString())
    for model in (folder / "squeezenet.onnx", tiny_model(folder)):
        compare(
            model.name,
            lambda model=model: profile(model, "--measurements", 1)["latency"]["median"],
            lambda model=model: float(output(sys.executable, "-c", BARE_LOOP, model)),
            PAIRS,
        )
    os.sched_setaffinity(0, cores)
