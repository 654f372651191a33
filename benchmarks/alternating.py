"""Comparing two measurements on a noisy machine."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from scipy.stats import binom

DAISY = str(Path(sys.executable).with_name("daisy"))
SHARED_MODELS = Path(__file__).resolve().parents[2] / "shared/models"


def compare(label, ours, baseline, pairs, unit="s"):
    """Takes pairs, changing which side leads, and prints the median ratio with its 95% interval."""
    figures = [(ours(), baseline()) if index % 2 else (baseline(), ours())[::-1] for index in range(pairs)]
    mine, theirs = (statistics.median(side) for side in zip(*figures, strict=True))
    ratios = [a / b for a, b in figures]
    print(f"  {label}: {mine:.4g} {unit} against {theirs:.4g} {unit}; ratio {summary(ratios)}", flush=True)


def summary(ratios):
    """The median and its distribution-free interval, from order statistics."""
    ordered = sorted(ratios)
    outer = max(int(binom.ppf(0.025, len(ordered), 0.5)) - 1, 0)
    return f"{statistics.median(ordered):.3f} [{ordered[outer]:.3f}, {ordered[~outer]:.3f}], n = {len(ordered)}"


def output(*argv):
    return subprocess.run(list(map(str, argv)), check=True, capture_output=True, text=True).stdout


def profile(model, *flags):
    return json.loads(output(DAISY, "profile", model, "--json", *flags))


def seconds(*argv):
    started = time.perf_counter()
    output(*argv)
    return time.perf_counter() - started


def tiny_model(folder):
    """MNIST from the shared models if they are beside the checkout, else a CNN of ours of about its size."""
    if (SHARED_MODELS / "mnist.onnx").exists():
        return SHARED_MODELS / "mnist.onnx"
    from tests.support.graphs import small_cnn

    (folder / "small-cnn.onnx").write_bytes(small_cnn().SerializeToString())
    return folder / "small-cnn.onnx"
