import numpy as np
import onnx
import pytest

from runner.errors import InputError
from runner.models.protocol import INPUTS_FILE
from runner.probe.arrays import read_arrays
from tests.support import graphs


def feed(proto, folder, shapes=None):
    _, prepared = graphs.prepare(proto, folder, shapes)
    return read_arrays(folder / INPUTS_FILE), " ".join(prepared.notes)


def identity(declared):
    return graphs.model(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"PK\x03\x04abc", "zip archive"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
        (graphs.small_cnn().SerializeToString()[:3000], "cut off"),
        (bytes(range(255, 0, -1)), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(content, words, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=f"^m.onnx .*{words}"):
        graphs.prepare(tmp_path / "m.onnx", tmp_path)


def test_an_old_opset_is_upgraded_in_a_copy_and_nameless_nodes_get_ids(tmp_path):
    proto = graphs.model(
        "g (float[1,3,8,8] x, float[4,3,1,1] w) => (float[1,4,8,8] y) { c = Conv(x, w)\n y = Relu(c) }",
        opset=3,
        ir=3,
        w=(4, 3, 1, 1),
    )
    explanation = graphs.explain(proto, tmp_path)
    assert onnx.load(tmp_path / "given.onnx") == proto
    assert (explanation.model.opset, explanation.layers[0].nodes) == (3, ["c", "y"])
    assert [entry.name for entry in explanation.model.inputs] == ["x"]
    assert "upgraded to opset 7" in " ".join(explanation.notes)


def test_repeated_names_give_way_to_output_names(tmp_path):
    proto = graphs.model("g (float[4] x) => (float[4] y) { [n] a = Sin(x)\n [n] b = Cos(a)\n [a] y = Tan(b) }")
    assert [layer.nodes for layer in graphs.explain(proto, tmp_path).layers] == [["a#2"], ["b"], ["a"]]


@pytest.mark.parametrize(
    ("declared", "given", "shape", "noted"),
    [
        ("float[N,10]", {}, (1, 10), "N = 1"),
        ("float[?,3,H,W]", {}, (1, 3, 224, 224), "H = 224"),
        ("float[N,H,W,3]", {"H": 8}, (1, 8, 224, 3), "W = 224"),
        ("float[sequence,batch,4]", {}, (128, 1, 4), "sequence = 128"),
        ("float[N,5,H,W]", {"x": [2, 5, 3, 3]}, (2, 5, 3, 3), ""),
    ],
)
def test_free_dimensions_get_noted_defaults(declared, given, shape, noted, tmp_path):
    inputs, notes = feed(identity(declared), tmp_path, given)
    assert inputs["x"].shape == shape
    assert noted in notes


@pytest.mark.parametrize(
    ("declared", "given", "words"),
    [
        ("float[N,64,H,W]", {}, r"free dimensions H and W. Set them, for example: shapes: \{H: 224, W: 224\}"),
        ("float[1,80,?]", {}, r"shapes: \{x: \[1, 80, 128\]\}"),
        ("float[N,3]", {"n": 2}, 'did you mean "N"'),
        ("float[N,3]", {"x": [2, 4]}, r"has the shape \[N, 3\], which \[2, 4\] does not fit"),
    ],
)
def test_unclear_or_wrong_shapes_are_refused_with_the_remedy(declared, given, words, tmp_path):
    with pytest.raises(InputError, match=words):
        feed(identity(declared), tmp_path, given)


def test_integer_inputs_are_valid_and_seeded(tmp_path):
    proto = graphs.model(
        """g (int64[1,S] ids, int32[1,S] kinds, int64[1,S] attention_mask) => (float[1,S,4] y, int64[1,S] z) {
            a = Gather(words, ids)\n k = Cast<to=7>(kinds)\n b = Gather(types, k)\n y = Add(a, b)
            z = Identity(attention_mask)
        }""",
        words=(1000, 4),
        types=(2, 4),
    )
    inputs, _ = feed(proto, tmp_path)
    assert 500 < inputs["ids"].max() < 1000
    assert (set(inputs["kinds"].flat), inputs["kinds"].dtype) == ({0, 1}, np.int32)
    assert set(inputs["attention_mask"].flat) == {1}
    assert np.array_equal(feed(proto, tmp_path)[0]["ids"], inputs["ids"])


def test_an_input_that_steers_shapes_is_asked_for_by_name(tmp_path):
    proto = graphs.model("g (float[1] x, int64[1] size) => (float[?] y) { s = Abs(size)\n y = Expand(x, s) }")
    with pytest.raises(InputError, match=r'input "size" decide .* "inputs"'):
        feed(proto, tmp_path)


@pytest.mark.parametrize("location", ["../secret.bin", "/etc/hostname", "a/../../b"])
def test_external_data_stays_in_the_models_folder(location, tmp_path):
    proto = graphs.small_cnn()
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location)
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match="outside the model's folder"):
        graphs.prepare(tmp_path / "m.onnx", tmp_path)
