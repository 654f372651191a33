"""Inputs and outputs of every type."""

import numpy as np
import onnx
import pytest

from runner.errors import InputError
from runner.probe import narrow
from runner.results.correctness import EXACT
from tests.support import graphs


def number(name):
    return onnx.TensorProto.DataType.Value(name.upper())


@pytest.mark.parametrize(
    "name", [name for name in narrow.BITS if name.upper() in dict(onnx.TensorProto.DataType.items())]
)
def test_narrow_values_are_packed_as_onnx_packs_them(name):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number(name))
    every = np.arange(2 ** narrow.BITS[name]).astype(f"u{dtype.itemsize}").view(dtype)[1:]
    content = onnx.numpy_helper.from_array(every).raw_data
    with np.errstate(invalid="ignore"):
        values = every.astype(np.float64).astype(narrow.wider_type(name))
    np.testing.assert_array_equal(narrow.unpack(name, content, [len(every)]), values)
    np.testing.assert_array_equal(narrow.unpack(name, narrow.pack(name, values), [len(every)]), values)
    if "float" in name and name != "float8e8m0":
        between = np.arange(-1024, 1024, dtype=np.float32) / 256
        rounded = narrow.unpack(name, narrow.pack(name, between), [len(between)])
        np.testing.assert_array_equal(rounded, between.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("name", ["bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "int4", "uint4"])
def test_narrow_inputs_and_outputs_hold_their_values(name, tmp_path):
    proto = graphs.model(
        f"""g ({name}[3] x) => (float[3] wide, {name}[3] y, seq(float[3]) both) {{
            wide = Cast<to=1>(x)\n twice = Add(wide, wide)\n y = Cast<to={number(name)}>(twice)
            both = SequenceConstruct(wide, twice)
        }}""",
        opset=23,
        ir=11,
    )
    prepared, outputs, agreement = graphs.run(proto, tmp_path, **graphs.given(tmp_path, x=[1, 2, 3]))
    assert {key: value.tolist() for key, value in outputs.items()} == {
        "wide": [1, 2, 3],
        "y": [2, 4, 6],
        "both": [1, 2, 3, 2, 4, 6],
    }
    assert (prepared.model.inputs[0].dtype, agreement.sqnr) == (name, EXACT)
    assert [layer.op for layer in graphs.explain(proto, tmp_path).layers].count("Cast") == 2


def test_a_number_that_int4_cannot_hold_is_refused(tmp_path):
    proto = graphs.model("g (int4[2] x) => (float[2] y) { y = Cast<to=1>(x) }", opset=23, ir=11)
    with pytest.raises(InputError, match="is int4, which cannot hold"):
        graphs.prepare(proto, tmp_path, **graphs.given(tmp_path, x=[1, 8]))


def test_a_sequence_has_one_tensor_or_as_many_as_are_asked_for(tmp_path):
    proto = graphs.model(
        "g (seq(float[batch,4]) x) => (float[?,2] y) { j = ConcatFromSequence<axis=0>(x)\n y = MatMul(j, w) }", w=(4, 2)
    )
    assert graphs.explain(proto, tmp_path).model.macs == 8
    assert graphs.explain(proto, tmp_path, {"x_length": 3}).model.macs == 24
    prepared, outputs, agreement = graphs.run(proto, tmp_path, **graphs.given(tmp_path, x=np.ones((5, 2, 4))))
    assert (prepared.model.inputs[0].shape, outputs["y"].shape, agreement.sqnr) == ([5, 2, 4], (10, 2), EXACT)


@pytest.mark.parametrize(("key", "vocabulary"), [("string", '["b", "a"]'), ("int64", "[7, 3]")])
def test_a_map_gets_the_keys_that_the_model_looks_up(key, vocabulary, tmp_path):
    proto = graphs.model(
        f"""g (map({key}, float) x) => (float[1,2] y, seq(map(int64, float)) z) {{
            y = ai.onnx.ml.DictVectorizer<{key}_vocabulary={vocabulary}>(x)
            z = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(y)
        }}"""
    )
    assert graphs.run(proto, tmp_path)[1]["y"].all()
    _, outputs, agreement = graphs.run(proto, tmp_path, **graphs.given(tmp_path, x=[2, 5]))
    assert (outputs["y"].tolist(), outputs["z"].tolist(), agreement.sqnr) == ([[2, 5]], [2, 5], EXACT)
    assert [layer.op for layer in graphs.explain(proto, tmp_path).layers] == ["DictVectorizer", "ZipMap"]


def test_an_optional_input_is_fed_only_if_it_is_asked_for(tmp_path):
    proto = graphs.model(
        """g (float[2] x, optional(float[2]) bias) => (float[2] y, optional(float[2]) same) {
            has = OptionalHasElement(bias)\n same = Identity(bias)
            y = If(has) <then_branch = t () => (float[2] a) { b = OptionalGetElement(bias)\n a = Add(x, b) },
                         else_branch = e () => (float[2] n) { n = Neg(x) }>
        }""",
        opset=18,
    )
    prepared, outputs, agreement = graphs.run(proto, tmp_path, **graphs.given(tmp_path, x=[1, 2]))
    assert (outputs["y"].tolist(), outputs["same"].size, agreement.sqnr) == ([-1, -2], 0, EXACT)
    assert any("left out: bias" in note for note in prepared.notes)
    _, outputs, agreement = graphs.run(proto, tmp_path, **graphs.given(tmp_path, x=[1, 2], bias=[10, 20]))
    assert (outputs["y"].tolist(), agreement.sqnr) == ([11, 22], EXACT)
    assert graphs.run(proto, tmp_path, {"bias": [2]})[1]["same"].size == 2


@pytest.mark.parametrize(
    ("declared", "as_floats", "values"),
    [
        ("string[1,2]", "Cast<to=1>(x)", [["1.5", "2"]]),
        ("seq(float[2])", "ConcatFromSequence<axis=0, new_axis=1>(x)", [[1.5, 2]]),
    ],
)
def test_a_narrow_output_is_returned_beside_text_and_sequences(declared, as_floats, values, tmp_path):
    proto = graphs.model(f"g ({declared} x) => (bfloat16[1,2] y) {{ f = {as_floats}\n y = Cast<to=16>(f) }}")
    _, outputs, agreement = graphs.run(proto, tmp_path, **graphs.given(tmp_path, x=values))
    assert (outputs["y"].tolist(), agreement.sqnr) == ([[1.5, 2]], EXACT)
