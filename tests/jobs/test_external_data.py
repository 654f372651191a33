"""Models that keep their weights in other files, as PyTorch's exporter saves them."""

import numpy as np
import onnx
import pytest

from tests.support import graphs, needs

ONCE = ("--measurements", 1)


def save(proto, file):
    """Even the smallest constants are external."""
    file.parent.mkdir(exist_ok=True)
    onnx.save(proto, file, save_as_external_data=True, location="weights.data", size_threshold=0)


def two_layers(kind="float", second=0.0, last="Identity"):
    weights = np.random.default_rng(0).normal(0, 0.2, (2, 32, 32)) + np.array([0, second])[:, None, None]
    w, v = weights.astype({"float": "f4", "float16": "f2"}[kind])
    text = f"""g ({kind}[64] x) => ({kind if last == "Identity" else "bfloat16"}[2,32] y) {{
        r = Reshape(x, rows)\n [first] a = MatMul(r, w)\n t = Tanh(a)\n [second] b = MatMul(t, v)\n y = {last}(b) }}"""
    return graphs.model(text, w=w, v=v, rows=np.array([2, 32]))


def test_a_reference_with_external_data_finds_the_changed_layer(daisy, tmp_path):
    save(two_layers(second=0.1), tmp_path / "m.onnx")
    save(two_layers(), tmp_path / "before/m.onnx")
    result = daisy.json("profile", "m.onnx", "--reference", "before/m.onnx", *ONCE)
    assert result["agreement"]["divergence"]["layers"] == ["second"]
    (tmp_path / "before/weights.data").write_bytes(b"cut")
    assert (
        "before/weights.data is cut off" in daisy("profile", "m.onnx", "--reference", "before/m.onnx", status=2).stderr
    )


def test_an_fp16_model_is_checked_against_its_float32_form(tmp_path):
    save(two_layers("float16"), tmp_path / "given/m.onnx")
    (apart := tmp_path / "apart").mkdir()
    agreement = graphs.run(tmp_path / "given/m.onnx", apart)[2]
    assert agreement == graphs.run(two_layers("float16"), tmp_path)[2]
    assert agreement.reference == "widened"
    assert 50 < agreement.sqnr < 90


@pytest.mark.parametrize("how", ["int8", "dynamic"])
def test_it_is_quantized_with_an_error_for_each_layer_whatever_its_output(how, daisy, tmp_path):
    save(two_layers(last="Cast<to=16>"), tmp_path / "m.onnx")
    result = daisy.json("profile", "m.onnx", "--quantize", how, *ONCE)
    assert result["agreement"]["sqnr"] > 20
    assert [layer["own_sqnr"] > 20 for layer in result["layers"] if layer["macs"]] == [True, True]


def test_a_compiler_gets_one_file(tmp_path):
    save(two_layers(), tmp_path / "given/m.onnx")
    graphs.prepare(tmp_path / "given/m.onnx", tmp_path)[0].write_for_compiler(str(tmp_path / "one.onnx"))
    weights = onnx.load(tmp_path / "one.onnx", load_external_data=False).graph.initializer
    assert [each.raw_data for each in weights] == [each.raw_data for each in two_layers().graph.initializer]


def test_openvino_runs_it(daisy, tmp_path):
    needs.package("openvino")
    save(two_layers(), tmp_path / "m.onnx")
    result = daisy.json("profile", "m.onnx", "--runtime", "openvino", *ONCE)
    assert (result["model"]["macs"], result["agreement"]["sqnr"] > 90) == (2 * 2 * 32 * 32, True)


def test_a_boards_old_runtime_gives_errors_by_layer_and_a_bfloat16_output(daisy, tmp_path, sshd):
    daisy.partitions(board=sshd.partition())
    save(two_layers(second=0.1, last="Cast<to=16>"), tmp_path / "m.onnx")
    save(two_layers(last="Cast<to=16>"), tmp_path / "before/m.onnx")
    result = daisy.json("profile", "m.onnx", "--reference", "before/m.onnx", *ONCE)
    assert result["versions"]["onnxruntime"].startswith("1.15")
    assert result["agreement"]["divergence"]["layers"][0] == "second"
