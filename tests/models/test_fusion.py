from collections import Counter

import numpy as np
import pytest

from tests.support import graphs
from tests.support.needs import minilm
from tests.support.proof import claims, same_values

# Patterns that the architectures of the onnx wheel lack, each between two convolutions.
BLOCKS = {
    "silu": "s = Sigmoid(a)\n b = Mul(a, s)",
    "hard swish": "b = HardSwish(a)",
    "spelled hard swish": "s = HardSigmoid<alpha=0.16666667>(a)\n b = Mul(a, s)",
    "gelu": "d = Div(a, root)\n e = Erf(d)\n p = Add(e, one)\n m = Mul(a, p)\n b = Mul(m, half)",
    "relu6": "b = Clip(a, zero, six)",
    "two relus": "r = Relu(a)\n b = Relu(r)",
    "residual": "c = Conv(a, w1)\n i = Identity(c)\n s = Add(i, a)\n b = Relu(s)",
    "sibling sum": "c = Conv(a, w1)\n d = Conv(a, w2)\n b = Add(c, d)",
    "twins": "c = Conv(a, w1)\n d = Conv(a, w1)\n e = Tanh(c)\n b = Mul(e, d)",
    "channels last": "t = Transpose<perm=[0,2,3,1]>(a)\n n = Softmax(t)\n b = Transpose<perm=[0,3,1,2]>(n)",
}


def block(name):
    numbers = {"root": 2**0.5, "one": 1, "half": 0.5, "zero": 0, "six": 6}
    return graphs.model(
        f"g (float[1,32,9,9] x) => (float[1,32,9,9] y) {{ a = Conv(x, w0)\n {BLOCKS[name]}\n y = Conv(b, w3) }}",
        **{f"w{n}": (32, 32, 1, 1) for n in range(4)},
        **{key: np.float32(value) for key, value in numbers.items()},
    )


def assert_traced(explanation):
    layers = explanation.layers
    assert sum(layer.seconds for layer in layers if layer.origin == "untraced") <= 0.01 * sum(x.seconds for x in layers)
    for layer in layers:
        assert bool(layer.nodes) == (layer.origin == "source")
        if layer.origin == "inserted":
            assert layer.op in ("ReorderInput", "ReorderOutput", "Transpose", "Cast", "Reshape")
    assert len({layer.id for layer in layers}) == len(layers)
    covered = Counter(node for layer in layers for node in layer.nodes)
    assert covered == {node.id: 1 for node in explanation.model.nodes if not node.removed}


def assert_proved(source, folder):
    traced, outputs = claims(source, folder)
    assert len(outputs) >= len(traced.covers) > 0
    assert [kernel.name for kernel, actual, expected in outputs if not same_values(actual, expected)] == []
    return outputs


@pytest.mark.slow
@pytest.mark.parametrize("name", graphs.ARCHITECTURES)
def test_real_architectures_are_traced(name, tmp_path):
    explanation = graphs.explain(graphs.LIGHT / f"light_{name}.onnx", tmp_path)
    assert_traced(explanation)
    ops = {node.id: node.op for node in explanation.model.nodes}
    assert all([ops[node] for node in layer.nodes].count("Conv") <= 1 for layer in explanation.layers)


@pytest.mark.parametrize("name", ["model.onnx", "model_quantized.onnx"])
def test_minilm_is_traced(name, tmp_path):
    assert_traced(graphs.explain(minilm(name), tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["squeezenet", "resnet50", "shufflenet", "densenet121", "inception_v1", "inception_v2"]
)
def test_each_kernels_output_equals_the_source_tensor_it_claims(name, tmp_path):
    assert_proved(graphs.with_random_weights(name), tmp_path)


def test_minilms_kernels_equal_their_source_tensors(tmp_path):
    assert_proved(minilm(), tmp_path)


@pytest.mark.parametrize("name", BLOCKS)
def test_fused_patterns_are_traced_and_proved(name, tmp_path):
    assert_proved(block(name), tmp_path)
    assert_traced(graphs.explain(block(name), tmp_path))


def test_transposes_that_cancel_out_are_not_blamed_on_their_neighbours(tmp_path):
    explanation = graphs.explain(block("channels last"), tmp_path)
    assert [layer.nodes for layer in explanation.layers if layer.nodes] == [["a"], ["n"], ["y"]]


def test_the_proof_notices_a_claim_that_is_one_node_off(tmp_path):
    outputs = assert_proved(block("residual"), tmp_path)
    before_relu = next(expected for _, _, expected in outputs if expected.min() < 0)
    assert not same_values(np.maximum(before_relu, 0), before_relu)


def test_fused_and_removed_nodes_are_shown_as_such(tmp_path):
    explanation = graphs.explain(graphs.small_cnn(), tmp_path)
    first = explanation.layers[0]
    assert (first.id, first.nodes, first.output_shapes) == ("conv", ["conv", "relu"], [[1, 32, 32, 32]])
    assert {node.id: node.removed for node in explanation.model.nodes if node.removed} == {"drop": "no-op"}


def test_folded_duplicate_and_unused_nodes_each_have_their_reason(tmp_path):
    proto = graphs.model(
        """g (float[4] x) => (float[4] y) {
            k = Neg(w)\n a = Sin(x)\n b = Sin(x)\n c = Add(a, k)\n y = Div(c, b)\n spare = Cos(x)
        }""",
        w=(4,),
    )
    removed = {node.id: node.removed for node in graphs.explain(proto, tmp_path).model.nodes if node.removed}
    assert removed.pop("k") == "constant"
    assert removed.pop("spare", "unused") == "unused"
    assert list(removed.values()) == ["duplicate"]
