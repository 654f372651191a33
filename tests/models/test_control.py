"""Branches, the inputs that pick them, and random nodes."""

import numpy as np
import onnx
import pytest

from runner.errors import InputError
from runner.models.protocol import INPUTS_FILE, ONNX_FILE
from runner.probe.arrays import read_arrays
from runner.runtimes.onnxruntime.probe import OrtSession
from tests.support import graphs

CHOICE = """y = If(c) <then_branch = t () => (float[4] a) { a = Sin(x) },
                       else_branch = e () => (float[4] b) { b = Cos(x) }>"""
ALIKE = {
    "float16": "[{0}_mm] {0}a = MatMul(x, half)\n [{0}_same] {0}b = Identity({0}a)\n [{0}_act] {0} = Relu({0}b)",
    "float": "[{0}_conv] {0}a = Conv(x, w)\n [{0}_same] {0}b = Identity({0}a)\n [{0}_act] {0} = Relu({0}b)",
}


@pytest.mark.parametrize("kind", ALIKE)
@pytest.mark.parametrize(("flag", "ran", "idle"), [(True, "yes", "no"), (False, "no", "yes")])
def test_the_untaken_one_of_two_alike_branches_is_told(kind, flag, ran, idle, tmp_path):
    tensor = f"{kind}[1,16,8,8]"
    proto = graphs.model(
        f"""g ({tensor} x, bool c) => ({tensor} y) {{
            [if] y = If(c) <then_branch = t () => ({tensor} yes) {{ {ALIKE[kind].format("yes")} }},
                            else_branch = e () => ({tensor} no) {{ {ALIKE[kind].format("no")} }}>
        }}""",
        w=(16, 16, 1, 1),
        half=np.eye(8, dtype=np.float16),
    )
    found = graphs.explain(proto, tmp_path, **graphs.given(tmp_path, c=flag))
    nodes = found.model.nodes
    assert [node.id for node in nodes if node.removed == "not-taken"] == [x.id for x in nodes if x.id.startswith(idle)]
    assert {name.partition("_")[0] for layer in found.layers for name in layer.nodes} == {"if", ran}
    assert not any(idle in layer.id or layer.origin == "untraced" for layer in found.layers)


@pytest.mark.parametrize(("flag", "ran", "idle"), [(0, "yes", "no"), (1, "no", "yes")])
def test_the_condition_tells_where_both_branches_fuse_into_kernels_of_one_name(flag, ran, idle, tmp_path):
    gelu = "{0}1 = Div(x, root) {0}2 = Erf({0}1) {0}3 = Add({0}2, one) {0}4 = Mul(x, {0}3) {0} = Mul({0}4, half)"
    proto = graphs.model(
        f"""g (float[8] x, bool k) => (float[8] y) {{
            c = Not(k)
            y = If(c) <then_branch = t () => (float[8] yes) {{ {gelu.format("yes")} }},
                       else_branch = e () => (float[8] no) {{ {gelu.format("no")} }}>
        }}""",
        root=np.float32(2**0.5),
        one=np.float32(1),
        half=np.float32(0.5),
    )
    found = graphs.explain(proto, tmp_path, **graphs.given(tmp_path, k=flag))
    assert [node.id.rstrip("1234") for node in found.model.nodes if node.removed == "not-taken"] == [idle] * 5
    assert found.layers[-1].nodes[-1] == ran


@pytest.mark.parametrize(
    ("declared", "condition"),
    [
        ("bool", "c = Identity(k)"),
        ("int64", "c = Equal(k, rate)"),
        ("uint8[1]", "c = Cast<to=9>(k)"),
        ("float", "c = Greater(k, half)"),
        ("string", "c = Equal(k, word)"),
        (
            "int64",
            """c = Loop(rate, , no) <body = l (int64 i, bool go, bool v) => (bool on, bool o) {
                on = Identity(go)\n o = Equal(k, rate) }>""",
        ),
    ],
)
def test_an_input_that_picks_a_branch_is_not_guessed(declared, condition, tmp_path):
    text = f"g (float[4] x, {declared} k) => (float[4] y) {{ {condition}\n {CHOICE} }}"
    proto = graphs.model(text, opset=19, rate=np.array(2), half=np.float32(0.5), word=np.array("a", object), no=False)
    with pytest.raises(InputError, match='input "k" pick the branch of the If node'):
        graphs.prepare(proto, tmp_path)


def test_a_branch_that_much_data_picks_is_noted_and_one_that_a_shape_picks_is_not(tmp_path):
    def notes(measure):
        text = f"""g (float[4] x, float[64] k) => (float[4] y) {{
            m = {measure}(k)\n c = Cast<to=9>(m)\n {CHOICE} }}"""
        return [note for note in graphs.prepare(graphs.model(text), tmp_path)[1].notes if "branch" in note]

    assert '"k" pick the branch' in notes("ReduceMax")[0]
    assert not notes("Size")


@pytest.mark.parametrize(("shapes", "value"), [({}, False), ({"past": 9}, True)])
def test_a_merged_decoders_branch_follows_from_its_cache(shapes, value, tmp_path):
    text = f"""g (float[4] x, float[1,2,past,8] past_key, bool[1] use_cache_branch) => (float[4] y) {{
        c = Identity(use_cache_branch)\n {CHOICE} }}"""
    graphs.prepare(graphs.model(text), tmp_path, shapes)
    assert read_arrays(tmp_path / INPUTS_FILE)["use_cache_branch"].tolist() == [value]


@pytest.mark.parametrize(
    "draw", ["RandomUniformLike(x)", "RandomNormalLike(x)", "Bernoulli(x)", "Dropout(x, half, yes)"]
)
def test_random_nodes_draw_the_same_on_both_sides_and_are_still_random(draw, tmp_path):
    sides = []
    for name in ("node_1", "node_2"):
        text = f"g (float[64] x) => (float[64] y, float[64] z) {{ [{name}] y = {draw}\n z = {draw} }}"
        prepared, outputs, agreement = graphs.run(graphs.model(text, half=np.float32(0.5), yes=True), tmp_path)
        assert all(output.random for output in agreement.outputs)
        assert not prepared.has_random_work
        assert not any("seed" in node.attributes for node in prepared.model.nodes)
        assert any(each.name == "seed" for each in onnx.load(tmp_path / ONNX_FILE).graph.node[0].attribute)
        sides.append({key: value.tolist() for key, value in outputs.items()})
    assert sides[0] == sides[1]
    assert sides[0]["y"] != sides[0]["z"]


def test_sides_stay_in_step_where_random_numbers_decide_the_work(tmp_path):
    proto = graphs.model(
        """g (float[1000] x) => (float[?] y) {
            r = RandomUniform<shape=[1], low=1.0, high=1000.0>()\n n = Cast<to=7>(r)\n y = Slice(x, zero, n)
        }""",
        zero=np.array([0]),
    )
    assert graphs.prepare(proto, tmp_path)[1].has_random_work
    lengths = []
    for _ in ("base", "head"):
        session = OrtSession()
        session.configure(str(tmp_path / ONNX_FILE), 1, [], {})
        session.load(str(tmp_path / INPUTS_FILE), None)
        session.warm_up(None, in_step=True)
        session.sample()
        lengths.append([len(session._infer(session._feed)["y"]) for _ in range(3)])
    assert lengths[0] == lengths[1]
    assert len(set(lengths[0])) == 3
