"""A base gets the work of the head, so that a smaller batch hides no slowdown and a larger one is none."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import graphs
from tests.support.marks import slow


def products(depth, batch="n"):
    nodes = " ".join(f"t{at + 1} = MatMul(t{at}, w)" for at in range(depth))
    text = f"g (float[{batch},256] x) => (float[{batch},256] y) {{ t0 = Identity(x) {nodes} y = Relu(t{depth}) }}"
    model = graphs.model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(256, dtype="f4"), "w"))
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("base", "head", "outcome"),
    [
        ((4, "n", {"shapes": {"n": 64}}), (32, "n", {"shapes": {"n": 16}}), ("slower", None)),
        slow((4, "n", {"shapes": {"n": 16}}), (4, "n", {"shapes": {"n": 256}}), ("unchanged", None)),
        slow((4, "n", {"shapes": {"n": 256}}), (32, 16, {}), ("slower", None)),
        slow((4, "n", {"inputs": "x.npy"}), (32, "n", {"inputs": "x.npy"}), ("slower", None)),
        slow((4, 512, {}), (4, "n", {"shapes": {"n": 8}}), ("faster", "inputs")),
    ],
)
def test_both_sides_get_the_heads_work_if_the_base_can_take_it(daisy, project, base, head, outcome):
    for (depth, batch, keys), rows in ((base, 256), (head, 16)):
        project.commit()
        project.write("m.onnx", products(depth, batch))
        np.save(project.path / "x.npy", np.ones((rows, 256), "f4"))
        project.workflow({"net": {"model": "m.onnx", "threshold": "50%", "budget": 20} | keys})
    job = daisy.job(project, "--base", "HEAD", status=int(outcome[0] == "slower"))
    comparison = job["benchmarks"][0]["comparison"]
    assert (comparison["verdict"], comparison["unlike"]) == outcome
    assert ("each side on its own inputs" in Path(job["report"]).read_text()) == bool(outcome[1])
