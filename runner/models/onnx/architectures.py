"""Real architectures with seeded weights, for the demo and the project's own benchmarks."""

import math

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 13, 7


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.default_rng(0)

    def node(self, op: str, name: str, inputs: list[str], **attributes: object) -> str:
        node = helper.make_node(op, inputs, [f"{name}_out"], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return f"{name}_out"

    def conv(self, name: str, source: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        deviation = math.sqrt(2 / (inputs * size * size))
        for suffix, shape in (("weight", (outputs, inputs, size, size)), ("bias", (outputs,))):
            values = self._random.standard_normal(shape, np.float32) * np.float32(deviation)
            self.weights.append(numpy_helper.from_array(values, f"{name}.{suffix}"))
        pad = size // 2 - (stride - 1)
        geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        convolved = self.node("Conv", name, [source, f"{name}.weight", f"{name}.bias"], **geometry)
        return self.node("Relu", f"{name}_relu", [convolved])

    def pool(self, name: str, source: str) -> str:
        return self.node("MaxPool", name, [source], kernel_shape=[3, 3], strides=[2, 2])


def squeezenet(first_kernel: int = 3) -> onnx.ModelProto:
    """Build SqueezeNet 1.1 (Iandola and others, 2016). Version 1.0 had a first kernel of 7."""
    net = _Builder()
    tensor, channels = net.conv("conv1", "image", 3, 64, first_kernel, stride=2), 64
    for number, squeezed in enumerate((16, 16, 32, 32, 48, 48, 64, 64), start=2):
        if number in (2, 4, 6):
            tensor = net.pool(f"pool{number - 1}", tensor)
        narrow = net.conv(f"fire{number}/squeeze", tensor, channels, squeezed, 1)
        wide = [net.conv(f"fire{number}/expand{k}x{k}", narrow, squeezed, 4 * squeezed, k) for k in (1, 3)]
        tensor, channels = net.node("Concat", f"fire{number}/concat", wide, axis=1), 8 * squeezed
    tensor = net.node("GlobalAveragePool", "pool10", [net.conv("conv10", tensor, channels, 1000, 1)])
    scores = net.node("Softmax", "softmax", [net.node("Flatten", "flatten", [tensor])])
    graph = helper.make_graph(
        net.nodes,
        "squeezenet",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info(scores, TensorProto.FLOAT, [1, 1000])],
        net.weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def perceptron() -> onnx.ModelProto:
    """Build a one-layer model that is small enough for any microcontroller."""
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1,3] x) => (float[1,2] y) '
        "<float[2,3] w = {1, 2, 3, 4, 5, 6}, float[2] b = {1, 2}> { y = Gemm<transB=1>(x, w, b) }"
    )
