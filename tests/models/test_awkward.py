import json

import numpy as np
import onnx
import pytest

from runner.errors import InputError
from runner.probe.protocol import RefusalError
from runner.runtimes.onnxruntime.profile import read_profile
from tests.support import graphs


def by_id(explanation):
    assert all(layer.origin != "untraced" for layer in explanation.layers)
    return {layer.id: layer for layer in explanation.layers}


def test_bodies_have_their_own_time_calls_and_work(tmp_path):
    proto = graphs.model(
        """g (float[200,200] x, bool flag) => (float[200,200] y) {
            [loop] y = Loop(five, yes, x) <
              body = b (int64 i, bool go, float[200,200] v) => (bool on, float[200,200] o) {
                on = Identity(go)
                [choose] o = If(flag) <
                    then_branch = t () => (float[200,200] r) { [heavy] m = MatMul(v, w)\n [squash] r = Tanh(m) },
                    else_branch = e () => (float[200,200] r) { [other] m = Neg(v)\n r = Sin(m) }>
            }>
        }""",
        five=np.array(5),
        yes=np.array(True),
        w=(200, 200),
    )
    explanation = graphs.explain(proto, tmp_path, **graphs.given(tmp_path, flag=True))
    layers = by_id(explanation)
    assert [layers[name].calls for name in ("loop", "choose", "heavy", "squash")] == [1, 5, 5, 5]
    assert "other" not in layers
    assert {node.id: node.removed for node in explanation.model.nodes}["other"] == "not-taken"
    assert explanation.model.macs == layers["heavy"].macs == 5 * 200**3
    assert max(layers["loop"].seconds, layers["choose"].seconds) < layers["heavy"].seconds


def test_scan_counts_a_call_for_each_row(tmp_path):
    proto = graphs.model(
        """g (float[4] start, float[7,4] rows) => (float[4] last) {
            last = Scan<num_scan_inputs=1, body = b (float[4] s, float[4] row) => (float[4] n) {
                [mix] m = MatMul(s, w)\n [step] n = Sub(m, row) }>(start, rows)
        }""",
        w=(4, 4),
    )
    mix = by_id(graphs.explain(proto, tmp_path))["mix"]
    assert (mix.calls, mix.macs) == (7, 7 * 16)


def test_self_times_add_up_to_the_span_and_warm_up_is_left_out(tmp_path):
    def node(name, op, start, length):
        return {"cat": "Node", "name": f"{name}_kernel_time", "ts": start, "dur": length, "args": {"op_name": op}}

    def inference(at, slow):
        inner = [node("a", "Sin", at + 12, 10 * slow), node("if", "If", at + 11, 35), node("a", "Sin", at + 52, 20)]
        rest = [node("if", "If", at + 51, 25), node("loop", "Loop", at + 10, 80)]
        return [
            node("before", "Neg", at, 10),
            *inner,
            *rest,
            {"cat": "Session", "name": "model_run", "ts": at, "dur": 95},
        ]

    (tmp_path / "p").write_text(json.dumps([*inference(100, 3), *inference(200, 1)]))
    times = {key[1]: (round(k.seconds[0] * 1e6), len(k.calls)) for key, k in read_profile(tmp_path / "p", [1]).items()}
    assert times == {"before": (10, 1), "loop": (20, 1), "if": (30, 2), "a": (30, 2)}


def test_functions_are_shown_as_their_nodes_for_each_call(tmp_path):
    proto = graphs.model(
        """g (float[2,4] x) => (float[2,4] y) { [first] a = local.Block(x, w)\n [second] y = local.Block(a, w) }
        <domain: "local", opset_import: ["": 17, "local": 1]>
        Block (p, q) => (r) { [mm] t = MatMul(p, q)\n [act] r = local.Wave(t) }
        <domain: "local", opset_import: ["": 17]>
        Wave (u) => (v) { v = Sin(u) }""",
        w=(4, 4),
    )
    explanation = graphs.explain(proto, tmp_path)
    assert list(by_id(explanation)) == ["first/mm", "first/act/v", "second/mm", "second/act/v"]
    assert (explanation.model.macs, explanation.model.parameters) == (64, 16)


@pytest.mark.parametrize(
    ("shapes", "new", "total"), [({}, 128, 128), ({"sequence_length": 1, "past_sequence_length": 40}, 1, 41)]
)
def test_a_decoder_starts_with_an_empty_cache_or_the_one_asked_for(shapes, new, total, tmp_path):
    explanation = graphs.explain(graphs.decoder(), tmp_path, shapes)
    past = [1, 2, total - new, 8]
    assert [tensor.shape for tensor in explanation.model.inputs] == [[1, new], [1, total], past, past]
    assert explanation.model.macs == 2 * new * (2 * total * 8 + 8 * 50)


def test_text_inputs_are_generated(tmp_path):
    proto = graphs.model("g (string[2] words) => (string[2] y) { y = StringConcat(words, words) }", opset=20)
    assert graphs.explain(proto, tmp_path).model.inputs[0].dtype == "string"


@pytest.mark.parametrize(("versions", "words"), [({"opset": 99}, "opset 99"), ({"ir": 99}, "IR version 99")])
def test_a_model_that_is_too_new_names_both_versions(versions, words, tmp_path):
    proto = graphs.model("g (float[2] x) => (float[2] y) { y = Sin(x) }", **versions)
    with pytest.raises(RefusalError, match=rf"it has {words}, and ONNX Runtime [\d.]+ .* supports up to \d+"):
        graphs.explain(proto, tmp_path)


def test_the_copy_keeps_the_originals_versions(tmp_path):
    graphs.prepare(graphs.model("g (float[2] x) => (float[2] y) { y = Sin(x) }", opset=9, ir=4), tmp_path)
    copy = onnx.load(tmp_path / "daisy-model.onnx")
    assert (copy.ir_version, copy.opset_import[0].version) == (4, 9)


@pytest.mark.parametrize(
    ("text", "shapes", "words"),
    [
        ("g (float[5,16,8] x, int32[16] n) => (float[5,1,16,4] y) { y = RNN(x, w, r, , n) }", {}, "decide how much"),
        ("g (float[batch,context,7] past_values) => (float[?,?,7] y) { y = Relu(past_values) }", {}, "context"),
        ("g (float[frames,80] x) => (float[?,80] y) { y = Relu(x) }", {}, "free dimension frames"),
        ("g (float[N,4] x) => (float[?,4] y) { y = Relu(x) }", {"N": 0}, "nothing to time"),
        ("g (float[N,4] x) => (float[?,4] y) { y = Relu(x) }", {"N": 2, "x": [3, 4]}, "N is 2, but"),
    ],
)
def test_sizes_that_would_time_something_else_are_refused(tmp_path, text, shapes, words):
    with pytest.raises(InputError, match=words):
        graphs.prepare(graphs.model(text, w=(1, 4, 8), r=(1, 4, 4)), tmp_path, shapes)


def test_a_convolutions_padding_is_not_counted_after_an_operator_that_hides_shapes(tmp_path):
    text = (
        "g (float[1,3,32,32] x) => (float[?,?,?,?] y) { g = com.microsoft.Gelu(x)\n c = Conv(g, w, b)\n y = Relu(c) }"
    )
    [conv] = [x for x in graphs.explain(graphs.model(text, w=(10, 3, 1, 1), b=(10,)), tmp_path).layers if x.macs]
    assert (conv.macs, conv.operations) == (30 * 32 * 32, 2 * 10 * 32 * 32)


@pytest.mark.parametrize(
    ("text", "slope"),
    [
        ("g (float[1,5,4] x) => (float[1,5,4] y) { y = PRelu(x, p) }", (4,)),
        ("g (float[1,12] x) => (float[1,3,2,2] y) { s = Shape(w)\n r = Reshape(x, s)\n y = PRelu(r, p) }", (3, 1, 1)),
    ],
)
def test_an_old_prelu_whose_slopes_already_broadcast_is_left_alone(tmp_path, text, slope):
    model = graphs.model(text, opset=6, ir=4, w=(1, 3, 2, 2), p=slope)
    assert "PRelu" in [layer.op for layer in graphs.explain(model, tmp_path).layers]


def test_a_branch_that_follows_from_a_length_needs_no_inputs_and_a_flag_called_mask_does(tmp_path):
    branches = (
        "then_branch = t () => (float[2,4] p) { p = Relu(x) }, else_branch = e () => (float[2,4] q) { q = Neg(x) }"
    )
    by_length = f"s = SplitToSequence(x)\n n = SequenceLength(s)\n c = Equal(n, two)\n y = If<{branches}>(c)"
    model = graphs.model(f"g (float[2,4] x) => (float[2,4] y) {{ {by_length} }}", two=np.array(2))
    assert "Relu" in [layer.op for layer in graphs.explain(model, tmp_path).layers]
    model = graphs.model(f"g (float[2,4] x, bool[1,1] use_mask) => (float[2,4] y) {{ y = If<{branches}>(use_mask) }}")
    with pytest.raises(InputError, match='"use_mask" pick the branch'):
        graphs.prepare(model, tmp_path)
