"""one round of `daisy profile` on a tiny model over importing onnx and onnxruntime (target: at most 5)."""

import sys

from benchmarks.alternating import DAISY, compare, seconds, tiny_model


def main(folder):
    model = tiny_model(folder)
    command = (DAISY, "profile", model, "--measurements", 1)
    seconds(*command)  # What happens once for a home is left out.
    compare(
        model.name, lambda: seconds(*command), lambda: seconds(sys.executable, "-c", "import onnx, onnxruntime"), 14
    )
