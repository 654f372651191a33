"""Changes to a model whose cause is known. Each returns the ids of the nodes that it touched, the cause first."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import graphs


def chain(layers, side=8):
    """Equal convolutions in a row, so that time is in proportion to their number."""
    body = "\n".join(f"[conv{n}] t{n + 1} = Conv<pads=[1,1,1,1]>(t{n}, w{n})" for n in range(layers))
    text = f"g (float[1,16,{side},{side}] t0) => (float[1,16,{side},{side}] t{layers}) {{ {body} }}"
    return graphs.model(text, **{f"w{n}": (16, 16, 3, 3) for n in range(layers)})


def node_named(model, name):
    return next(node for node in model.graph.node if node.name == name)


def weight(model, name):
    return next(tensor for tensor in model.graph.initializer if tensor.name == name)


def resize(model, name, axis, size):
    tensor = weight(model, name)
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(values.take(np.arange(size) % values.shape[axis], axis), name))


def enlarge_kernel(model, name):
    """A convolution's kernel grows by two each way, and its output keeps its shape."""
    node = node_named(model, name)
    size = weight(model, node.input[1]).dims[2] + 2
    for axis in (2, 3):
        resize(model, node.input[1], axis, size)
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes |= {"kernel_shape": [size] * 2, "pads": [pad + 1 for pad in attributes.get("pads", [0] * 4)]}
    del node.attribute[:]
    node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
    return [name]


def insert_conv(model, before, size=1):
    """A new convolution that keeps the shape, on the input of another."""
    node = node_named(model, before)
    channels = weight(model, node.input[1]).dims[1]
    values = np.random.default_rng(1).standard_normal((channels, channels, size, size)) / math.sqrt(channels) / size
    model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), "extra.weight"))
    new = helper.make_node("Conv", [node.input[0], "extra.weight"], ["extra"], "conv_extra", pads=[size // 2] * 4)
    node.input[0] = "extra"
    model.graph.node.insert(list(model.graph.node).index(node), new)
    return ["conv_extra"]


def widen_conv(model, name, readers, channels):
    """More output channels, and so more input channels for the convolutions that read them."""
    for tensor in node_named(model, name).input[1:]:
        resize(model, tensor, 0, channels)
    for reader in readers:
        resize(model, node_named(model, reader).input[1], 1, channels)
    return [name, *readers]


def widen_feed_forward(model, block, width):
    """Of a BERT."""
    prefix = f"/encoder/layer.{block}"
    first, second = (node_named(model, f"{prefix}/{part}/dense/MatMul") for part in ("intermediate", "output"))
    [bias] = set(node_named(model, f"{prefix}/intermediate/dense/Add").input) - set(first.output)
    for name, axis in ((first.input[1], 1), (bias, 0), (second.input[1], 0)):
        resize(model, name, axis, width)
    del model.graph.value_info[:]
    between = [node.name for node in model.graph.node if node.name.startswith(f"{prefix}/intermediate/")]
    return [first.name, *between, second.name]


def renumber(model):
    """As another exporter would: every node and inner tensor gets a new name. Returns the nodes' new names."""
    graph, nodes = model.graph, {}
    outputs = {entry.name for entry in graph.output}
    inner = (name for node in graph.node for name in node.output if name and name not in outputs)
    tensors = {name: f"t_{number}" for number, name in enumerate(inner)}
    for number, node in enumerate(graph.node):
        nodes[node.name] = f"{node.op_type}_{number}"
        node.name = nodes[node.name]
        node.input[:], node.output[:] = ([tensors.get(name, name) for name in end] for end in (node.input, node.output))
    del graph.value_info[:]
    return nodes


def conv_macs(model):
    """Of each ungrouped convolution: its MACs, its kernel's size, and the MACs of a 1x1 one on its input."""
    inferred = onnx.shape_inference.infer_shapes(model).graph
    shapes = {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*inferred.value_info, *inferred.input)
    }
    found = {}
    for node in model.graph.node:
        if node.op_type == "Conv" and (dims := weight(model, node.input[1]).dims)[1] == shapes[node.input[0]][1]:
            macs = math.prod(shapes[node.output[0]][2:]) * math.prod(dims)
            found[node.name] = macs, dims[2], math.prod(shapes[node.input[0]][1:]) * dims[1]
    return found
