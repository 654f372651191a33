"""Writes a small CNN with random weights. A real project would export its own here, or keep it in /data."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

random = np.random.default_rng(0)
nodes, weights, tensor, channels = [], [], "image", 3
for number, width in enumerate((16, 32, 64), start=1):
    name = f"conv{number}"
    values = random.normal(0, (2 / (9 * channels)) ** 0.5, (width, channels, 3, 3)).astype("float32")
    weights.append(numpy_helper.from_array(values, f"{name}.weight"))
    nodes.append(helper.make_node("Conv", [tensor, f"{name}.weight"], [name], name, pads=[1] * 4, strides=[2, 2]))
    tensor, channels = f"relu{number}", width
    nodes.append(helper.make_node("Relu", [name], [tensor], tensor))
nodes.append(helper.make_node("GlobalAveragePool", [tensor], ["features"], "pool"))
image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, "side", "side"])
features = helper.make_tensor_value_info("features", TensorProto.FLOAT, [1, channels, 1, 1])
graph = helper.make_graph(nodes, "cnn", [image], [features], weights)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "cnn.onnx")
