"""The gates on outputs, on real models. tests/gates has the rules in full."""

import numpy as np
import onnx
import pytest

from tests.support import graphs

BRIEF = ("--measurements", 1, "--threshold", "900%", "--budget", 0.01)


def save(path, body, weights, outputs="float[1,10] y", given="x", external=False):
    model = graphs.model(f"g (float[1,10] {given}) => ({outputs}) {{ t = MatMul({given}, w) {body} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weights, "f4"), "w"))
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data", size_threshold=0)


def tripped(result):
    return [gate["kind"] for gate in result["gates"] if gate["tripped"]]


W = np.random.default_rng(0).normal(size=(10, 10))


@pytest.mark.parametrize(
    ("before", "after", "weights", "keys", "kinds"),
    [
        ("y = Abs(t)", "y = Sqrt(t)", W, {}, ["finite"]),
        ("y = Sqrt(t)", "u = Identity(t) y = Sqrt(u)", W, {}, []),
        ("y = Identity(t)", "y = Neg(t)", W, {"given": "renamed", "external": True}, ["base_outputs"]),
        ("y = Identity(t)", "z = Abs(t) y = Neg(t)", W, {"outputs": "float[1,10] z, float[1,10] y"}, ["base_outputs"]),
        ("y = Identity(t)", "z = Abs(t) y = Identity(t)", W, {"outputs": "float[1,10] z, float[1,10] y"}, []),
        ("y = Identity(t)", "y = Squeeze(t)", W, {"outputs": "float[10] y", "given": "renamed"}, []),
        ("y = Identity(t)", "y = Identity(t)", -W, {"external": True}, []),
    ],
)
def test_a_new_nan_fails_and_so_do_other_outputs_from_the_same_weights(
    daisy, tmp_path, before, after, weights, keys, kinds
):
    save(tmp_path / "a.onnx", before, W)
    save(tmp_path / "b.onnx", after, weights, **keys)
    result = daisy.json("compare", "a.onnx", "b.onnx", *BRIEF, status=int(bool(kinds)))
    assert (tripped(result), result["comparison"]["outputs"]["verdict"] == "unknown") == (kinds, False)


@pytest.mark.parametrize(("swapped", "kinds"), [(True, ["score"]), (False, [])])
def test_retrained_weights_are_judged_on_the_same_samples(daisy, tmp_path, swapped, kinds):
    np.save(tmp_path / "x.npy", np.eye(10, dtype="f4")[np.arange(100) % 10])
    np.save(tmp_path / "y.npy", np.arange(100) % 10)
    save(tmp_path / "a.onnx", "y = Identity(t)", np.eye(10))
    save(tmp_path / "b.onnx", "y = Identity(t)", 9 * np.eye(10)[[1, 0, *range(2, 10)] if swapped else slice(None)])
    flags = ("--inputs", "x.npy", "--labels", "y.npy", *BRIEF)
    result = daisy.json("compare", "a.onnx", "b.onnx", *flags, status=int(swapped))
    assert (tripped(result), result["comparison"]["outputs"]["flips"]) == (kinds, {"lost": 20 * swapped, "gained": 0})


@pytest.mark.parametrize(("scale", "status"), [(1e-3, 1), (1, 0)])
def test_profile_fails_for_a_model_that_its_own_quantising_broke(daisy, tmp_path, scale, status):
    samples = np.random.default_rng(1).normal(size=(64, 10)).astype("f4")
    np.save(tmp_path / "x.npy", samples)
    np.save(tmp_path / "calibration.npy", scale * samples)
    save(tmp_path / "m.onnx", "y = Identity(t)", W)
    flags = ("--inputs", "x.npy", "--quantize", "calibration=calibration.npy", "--measurements", 1)
    assert ("has wrong outputs" in daisy("profile", "m.onnx", *flags, status=status).stdout) == bool(status)
