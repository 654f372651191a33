"""OpenVINO itself: layers in this process, and one real run for each path."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from runner.models.onnx.architectures import squeezenet
from runner.models.protocol import INPUTS_FILE, ONNX_FILE, GivenInputs
from runner.probe.protocol import RefusalError
from runner.runtimes.openvino.analysis import OpenVinoAnalysis
from runner.runtimes.openvino.probe import OpenVinoSession
from tests.support import graphs, needs

ONCE = ("--runtime", "openvino", "--measurements", 1)


@pytest.fixture(autouse=True)
def installed():
    needs.package("openvino")


def explain(model, folder, **options):
    source = model
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, source := folder / "given.onnx")
    analysis, session = OpenVinoAnalysis(), OpenVinoSession()
    analysis.load(str(source), "m.onnx")
    analysis.prepare(str(folder), GivenInputs())
    session.configure(str(folder / ONNX_FILE), 1, [], options)
    session.load(str(folder / INPUTS_FILE), str(folder))
    session.warm_up(1)
    for _ in range(3):
        session.sample()
    session.save_profile()
    analysis.add_profile(str(folder / "profile.json"))
    return analysis.explain()


@pytest.mark.parametrize(("name", "number"), [("bfloat16", 16), ("float8e4m3fn", 17), ("int4", 22)])
def test_narrow_inputs_and_outputs_hold_their_values(name, number, tmp_path):
    text = f"g ({name}[4] x) => ({name}[4] y) {{ w = Cast<to=1>(x)\n t = Add(w, w)\n y = Cast<to={number}>(t) }}"
    real = graphs.given(tmp_path, x=[1, -2, 3, 0])
    outputs = graphs.run(graphs.model(text, 21, 10), tmp_path, session=OpenVinoSession, **real)[1]
    assert outputs["y"].tolist() == [2, -4, 6, 0]


def traced_share(layers):
    return sum(layer.time for layer in layers if layer.nodes) / sum(layer.time for layer in layers)


@pytest.mark.part
@pytest.mark.parametrize("model", [squeezenet, lambda: graphs.with_random_weights("resnet50"), needs.minilm])
def test_real_models_have_the_macs_of_onnx_runtime_in_the_same_layers(model, tmp_path):
    ours, theirs = explain(source := model(), tmp_path), graphs.explain(source, tmp_path)
    assert (ours.model.macs, ours.model.parameters) == (theirs.model.macs, theirs.model.parameters)
    convolutions = {x.id: x.macs for x in theirs.layers if x.macs and "Conv" in x.op}
    assert {x.id: x.macs for x in ours.layers if x.op == "Convolution"} == convolutions
    assert {layer.origin for layer in ours.layers} <= {"source", "inserted"}
    assert traced_share(ours.layers) > 0.5
    assert {layer.precision for layer in ours.layers if layer.macs} == {"float32"}
    covered = {name for layer in ours.layers for name in layer.nodes}
    assert all((node.id in covered) != bool(node.removed) for node in ours.model.nodes)


def test_a_kernel_covers_what_was_fused_into_it_however_short_it_is(tmp_path):
    found = explain(graphs.residual_cnn(), tmp_path)
    layers = {layer.id: layer for layer in found.layers if layer.nodes}
    assert {name: layer.nodes for name, layer in layers.items()} == {
        "stem": ["stem", "stem_relu"],
        "inner": ["inner", "inner_relu"],
        "outer": ["outer", "add", "relu"],
        "pool": ["pool"],
        "dense": ["dense"],
    }
    assert (layers["stem"].macs, layers["dense"].macs) == (8 * 27 * 16 * 16, 5120)
    assert sorted(layers["outer"].fed_by) == ["inner", "stem"]
    assert layers["inner"].live_bytes == 2 * 8 * 16 * 16 * 4


def test_the_work_of_a_loop_is_not_guessed(tmp_path):
    model = graphs.model(
        """g (float[4,4] x) => (float[4,4] y) {
            [loop] y = Loop(count, yes, x) <body = b (int64 i, bool go, float[4,4] a) => (bool on, float[4,4] c) {
                [keep] on = Identity(go)\n [product] c = MatMul(a, w) }>
        }""",
        count=np.array(3),
        yes=np.array(True),
        w=(4, 4),
    )
    found = explain(model, tmp_path)
    [loop] = [layer for layer in found.layers if "product" in layer.nodes]
    assert (loop.id, loop.macs, found.model.macs) == ("loop", None, None)


def work(found):
    return [(layer.nodes, layer.macs) for layer in found.layers if layer.macs]


@pytest.mark.parametrize("after", ["Softmax(b)", "Mul(b, b)", "MatMul(b, v)"])
def test_a_product_that_is_computed_once_is_counted_once(tmp_path, after):
    body = f"[a] a = MatMul(x, w)\n [b] b = MatMul(x, w)\n [c] c = {after}\n [y] y = Add(a, c)"
    model = graphs.model(f"g (float[8,64] x) => (float[8,64] y) {{ {body} }}", w=(64, 64), v=(64, 64))
    found = explain(model, tmp_path)
    assert (found.model.macs, found.model.uncounted) == (graphs.explain(model, tmp_path).model.macs, [])
    assert [node.removed for node in found.model.nodes].count("duplicate") == 1


def test_both_directions_of_an_lstm_are_under_its_node(tmp_path):
    body = '[lstm] y, h = LSTM<hidden_size=16, direction="bidirectional">(x, w, r)'
    text = f"g (float[5,1,8] x) => (float[5,2,1,16] y, float[2,1,16] h) {{ {body} }}"
    found = explain(graphs.model(text, w=(2, 64, 8), r=(2, 64, 16)), tmp_path)
    assert work(found) == [(["lstm"], 5 * 64 * 24)] * 2
    assert "untraced" not in {layer.origin for layer in found.layers}


def test_names_may_hold_commas(tmp_path):
    model = graphs.residual_cnn()
    for node in model.graph.node:
        node.name += ",1"
    assert [nodes for nodes, _ in work(explain(model, tmp_path))][:2] == [
        ["stem,1", "stem_relu,1"],
        ["inner,1", "inner_relu,1"],
    ]


@pytest.mark.parametrize(
    ("text", "precisions"),
    [
        ("g (int64[64,64] x) => (int64[64,64] y) { [n] y = Mul(x, x) }", {None, "int32"}),
        ("g (uint8[64,64] x) => (float[64,64] y) { c = Cast<to=1>(x)\n [n] y = Tanh(c) }", {None, "float32"}),
        ("g (float[4,4] x) => (float[4,4] y) { d = Dropout(x)\n [n] y = MatMul(d, w) }", {"float32"}),
        ("g (float[4,4] x) => (float[4,4] y) { m = Gemm<transA=1>(x, w)\n [n] y = LogSoftmax(m) }", {"float32"}),
    ],
)
def test_a_node_that_ran_has_a_layer_and_no_false_precision(tmp_path, text, precisions):
    found = explain(graphs.model(text, w=(4, 4)), tmp_path)
    own = [layer for layer in found.layers if "n" in layer.nodes]
    assert own
    assert {layer.precision for layer in own} <= precisions
    assert "untraced" not in {layer.origin for layer in found.layers}


def test_a_model_without_inputs_runs(tmp_path):
    assert explain(graphs.model("g () => (float[4,4] y) { y = Relu(w) }", w=(4, 4)), tmp_path).model.macs == 0


def test_streams_that_would_share_the_threads_are_refused(tmp_path):
    onnx.save(graphs.small_cnn(), tmp_path / "m.onnx")
    (session := OpenVinoSession()).configure(str(tmp_path / "m.onnx"), 2, [], {"NUM_STREAMS": "2"})
    with pytest.raises(RefusalError, match=r"2 streams|only 1 of the 2 threads"):
        session._open()


def test_an_unknown_option_is_named(tmp_path):
    with pytest.raises(RefusalError, match="NUM_STRAEMS"):
        explain(graphs.small_cnn(), tmp_path, NUM_STRAEMS="1")


def test_nothing_that_sends_telemetry_is_imported(tmp_path):
    code = f"from {OpenVinoSession.__module__} import OpenVinoSession as S; S(); import sys; "
    code += "print([name for name, module in sys.modules.items() if module and 'telemetry' in name], "
    code += "'openvino' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], env={"HOME": tmp_path}, text=True) == "[] True\n"
    assert not (tmp_path / "intel").exists()


@pytest.mark.part
def test_it_agrees_scores_and_quantizes(daisy, tmp_path):
    onnx.save(graphs.residual_cnn(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((12, 3, 16, 16), np.float32))
    (tmp_path / "y.txt").write_text("0\n" * 12)
    plain = daisy.json("profile", "m.onnx", *ONCE, "--inputs", "x.npy", "--labels", "y.txt")
    assert "openvino" in plain["versions"]
    assert plain["agreement"]["sqnr"] > 90
    assert (plain["accuracy"]["samples"], plain["accuracy"]["flipped"]) == (12, 0)
    int8 = daisy.json("profile", "m.onnx", *ONCE, "--inputs", "x.npy", "--quantize", "int8")
    assert {x["id"]: x["precision"] for x in int8["layers"] if x["macs"]} == dict.fromkeys(
        ("stem", "inner", "outer", "dense"), "int8"
    )
    assert 20 < int8["agreement"]["sqnr"] < 90


@pytest.mark.part
def test_a_widened_layer_is_blamed(daisy, tmp_path):
    onnx.save(graphs.residual_cnn(), tmp_path / "base.onnx")
    onnx.save(graphs.residual_cnn(width=2048), tmp_path / "head.onnx")
    comparison = daisy.json("compare", "base.onnx", "head.onnx", *ONCE, "--threshold", "50%", status=1)["comparison"]
    assert comparison["verdict"] == "slower"
    assert comparison["layers"][0]["id"] in ("inner", "outer")


def test_it_stands_beside_onnx_runtime_layer_by_layer(daisy, project):
    project.write("m.onnx", graphs.residual_cnn().SerializeToString())
    variants = {"ort": {"runtime": "onnxruntime"}, "ov": {"runtime": "openvino"}}
    project.workflow({"net": {"model": "m.onnx", "variants": variants}})
    ort, ov = daisy.job(project)["benchmarks"]
    assert [x["id"] for x in ov["layers"] if x["macs"]] == [x["id"] for x in ort["layers"] if x["macs"]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [(("--provider", "GPU"), "runs on the CPU"), (("--option", "perf_count=NO"), "PERF_COUNT is set")],
)
def test_what_it_cannot_do_is_refused(daisy, tmp_path, flags, words):
    onnx.save(graphs.small_cnn(), tmp_path / "m.onnx")
    done = daisy("profile", "m.onnx", *ONCE, *flags, status=2)
    assert words in done.stdout + done.stderr
