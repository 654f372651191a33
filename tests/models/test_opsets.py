"""Models older than opset 7."""

import numpy as np
import pytest

from tests.support import graphs

X = np.arange(-24, 24, dtype=np.float32).reshape(1, 3, 4, 4)
THREE, FOUR = np.float32([1, 2, 3]), np.float32([1, 2, 3, 4])
CHANNELS = THREE[:, None, None]


@pytest.mark.parametrize("opset", [1, 6])
@pytest.mark.parametrize("batch", [1, "N"])
@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Add<broadcast=1, axis=1>(x, three)", X + CHANNELS),
        ("y = Sub<broadcast=1, axis=2>(x, four)", X - FOUR[:, None]),
        ("y = Div<broadcast=1>(x, four)", X / FOUR),
        ("y = Mul<broadcast=1, axis=1>(x, plane)", X * np.outer(THREE, FOUR)[:, :, None]),
        ("m = Mul<broadcast=1, axis=1>(x, three)\n y = Add<broadcast=1, axis=1>(m, three)", X * CHANNELS + CHANNELS),
        ("n = Neg(three)\n r = Relu(x)\n y = Add<broadcast=1, axis=1>(r, n)", X.clip(0) - CHANNELS),
        ("y = Pow<broadcast=1, axis=1>(x, three)", X**CHANNELS),
        ("y = PRelu(x, three)", np.where(X < 0, X * CHANNELS, X)),
        ("f = Flatten(x)\n y = Gemm<broadcast=1>(f, ones, four)", X.sum() + FOUR[None]),
    ],
)
def test_old_broadcasts_keep_their_meaning(nodes, expected, batch, opset, tmp_path):
    weights = {"three": THREE, "four": FOUR, "plane": np.outer(THREE, FOUR), "ones": np.ones((48, 4), np.float32)}
    text = f"g (float[{batch},3,4,4] x) => (float[{','.join('?' * expected.ndim)}] y) {{ {nodes} }}"
    _, outputs, _ = graphs.run(graphs.model(text, opset, ir=4, **weights), tmp_path, **graphs.given(tmp_path, x=X))
    np.testing.assert_allclose(outputs["y"], expected, rtol=1e-6)
