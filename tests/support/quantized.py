"""Models to quantize, quantized ones, and faults to plant in those."""

import logging
import random

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image, ImageOps

from tests.support import graphs

BGR_BYTES = ("--image", "channels=bgr", "--image", "scale=1")


def resnet():
    """Six convolutions, with all that a quantizer folds, drops or shares a scale across."""
    same = "Conv<pads=[1,1,1,1]>"
    return graphs.model(
        f"""g (float[batch,3,16,16] image) => (float[batch,10] scores) {{
            [stem] a = {same}(image, w0)
            [norm] b = BatchNormalization(a, gain, shift, shift, gain)
            [stem_relu] c = Relu(b)
            [pool] d = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
            [one] e = {same}(d, w1, shift)
            [one_relu] f = Relu(e)
            [two] g = {same}(f, w2)
            [skip] h = Add(g, d)
            [skip_relu] i = Relu(h)
            [left] j = {same}(i, w3)
            [right] k = {same}(i, w4)
            [join] l = Concat<axis=1>(j, k)
            [last] m = Conv(l, w5)
            [last_relu] n = Relu(m)
            [mean] o = GlobalAveragePool(n)
            [flatten] p = Flatten(o)
            [dense] scores = Gemm<transB=1>(p, w6)
        }}""",
        w0=(8, 3, 3, 3),
        **{f"w{number}": (8, 8, 3, 3) for number in range(1, 5)},
        w5=(24, 16, 1, 1),
        w6=(10, 24),
        gain=np.linspace(0.5, 1.5, 8, dtype=np.float32),
        shift=np.linspace(-0.2, 0.2, 8, dtype=np.float32),
    )


def images(count=40):
    return np.random.default_rng(1).standard_normal((count, 3, 16, 16)).astype(np.float32)


def photos(models, folder):
    """The two that lie beside the shared models, and their mirror images."""
    folder.mkdir()
    for name in ("kitten_224.png", "fish.png"):
        with Image.open(models / name) as photo:
            photo.save(folder / name)
            ImageOps.mirror(photo).save(folder / f"mirrored-{name}")
    return folder


def by_onnx_runtime(source, destination, feeds, **options):
    """As a user would quantize it."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(waiting, None)

    waiting = iter(feeds)
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(source, destination, Reader(), **options)
    finally:
        logging.disable(logging.NOTSET)


def with_bad_scale(file, seed, *, of_weights=False):
    """The model, and the name of the convolution whose output's or weights' scale is wrong."""
    proto, chance = onnx.load(file), random.Random(seed)
    nodes, constants = proto.graph.node, {tensor.name: tensor for tensor in proto.graph.initializer}
    conv = chance.choice([node for node in nodes if node.op_type == "Conv"])
    [owner] = [n for n in nodes if (conv.input[1] in n.output if of_weights else conv.output[0] in n.input)]
    factor = chance.choice((0.5, 2)) if of_weights else chance.choice((1 / 16, 1 / 8, 16, 32))
    scale = constants[owner.input[1]]
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * np.float32(factor), scale.name))
    return proto, conv.name
