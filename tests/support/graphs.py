"""Models for tests, and profiling one in this process."""

import math
import shutil
from pathlib import Path

import msgspec
import numpy as np
import onnx
import onnx.parser

from runner.models.protocol import CHECKED_FILE, INPUTS_FILE, ONNX_FILE, GivenInputs
from runner.probe.arrays import read_outputs
from runner.runtimes.onnxruntime.analysis import OrtAnalysis
from runner.runtimes.onnxruntime.probe import OrtSession
from runner.workflow.spec import Inputs

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
ARCHITECTURES = [
    *("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50"),
    *("shufflenet", "squeezenet", "vgg19", "zfnet512"),
]


def model(text, opset=17, ir=8, **weights):
    """A model in ONNX's text syntax. A weight is an array, or a shape to fill with seeded values."""
    domains = (
        f'"": {opset}, "com.microsoft": 1, "local": 1'
        if "com.microsoft" in text or "local." in text
        else f'"": {opset}'
    )
    domains += ', "ai.onnx.ml": 3' * ("ai.onnx.ml" in text)
    proto = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{domains}]>\n{text}")
    random = np.random.default_rng(0)
    for name, value in weights.items():
        if isinstance(value, tuple):
            value = (random.standard_normal(value) / math.sqrt(math.prod(value[1:]))).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return proto


def small_cnn(first="conv"):
    proto = model(
        """g (float[1,3,32,32] image) => (float[1,16] scores) {
            [conv] c = Conv<pads=[1,1,1,1]>(image, w)
            [relu] r = Relu(c)
            [drop] d = Dropout(r)
            [pool] p = GlobalAveragePool(d)
            [flatten] f = Flatten(p)
            [dense] scores = MatMul(f, v)
        }""",
        w=(32, 3, 3, 3),
        v=(32, 16),
    )
    proto.graph.node[0].name = first
    return proto


def residual_cnn(width=8):
    random = np.random.default_rng(1)
    biases = {name: random.normal(0, 0.1, size).astype(np.float32) for name, size in enumerate((8, width, 8, 10))}
    return model(
        """g (float[1,3,16,16] image) => (float[1,10] scores) {
            [stem] a = Conv<pads=[1,1,1,1]>(image, w0, b0)\n [stem_relu] b = Relu(a)
            [inner] c = Conv<pads=[1,1,1,1]>(b, w1, b1)\n [inner_relu] d = Relu(c)
            [outer] e = Conv(d, w2, b2)\n [add] f = Add(e, b)\n [relu] g = Relu(f)
            [pool] h = MaxPool<kernel_shape=[2,2], strides=[2,2]>(g)\n [flatten] i = Flatten(h)
            [dense] scores = Gemm<transB=1>(i, w3, b3)
        }""",
        w0=(8, 3, 3, 3),
        w1=(width, 8, 3, 3),
        w2=(8, width, 1, 1),
        w3=(10, 512),
        **{f"b{number}": bias for number, bias in biases.items()},
    )


def decoder():
    """One attention block with a key-value cache, with the names and free dimensions that exporters give it."""
    cache = "float[batch_size,2,past_sequence_length,8]"
    return model(
        f"""g (int64[batch_size,sequence_length] input_ids, int64[batch_size,total_sequence_length] attention_mask,
               {cache} past_key, {cache} past_value) => (float[] logits, float[] present_key, float[] present_value) {{
            x = Gather(table, input_ids)\n r = Reshape(x, heads)\n q = Transpose<perm=[0,2,1,3]>(r)
            present_key = Concat<axis=2>(past_key, q)\n present_value = Concat<axis=2>(past_value, q)
            k = Transpose<perm=[0,1,3,2]>(present_key)\n s = MatMul(q, k)
            m = Cast<to=1>(attention_mask)\n masked = Mul(s, m)\n p = Softmax(masked)
            mixed = MatMul(p, present_value)\n logits = MatMul(mixed, out)
        }}""".replace("float[]", "float[?,?,?,?]"),
        table=(50, 16),
        heads=np.array([0, 0, 2, 8]),
        out=(8, 50),
    )


def with_random_weights(name):
    """An architecture of the onnx wheel, whose weights are all one value, with seeded random ones instead."""
    proto = onnx.load(LIGHT / f"light_{name}.onnx")
    graph, random = proto.graph, np.random.default_rng(0)
    shapes = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(onnx.numpy_helper.to_array(shapes[node.input[0]]))
        values = random.random(shape, np.float32)
        fan_in = max(shape) if shape[0] == 1 and len(shape) > 1 else math.prod(shape[1:])
        values = values * 0.5 + 0.5 if len(shape) == 1 else (values - 0.5) * np.float32(math.sqrt(12 / fan_in))
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    weights = {tensor.name for tensor in graph.initializer}
    for entry in [entry for entry in graph.input if entry.name in weights]:
        graph.input.remove(entry)
    proto.ir_version = 4
    return proto


def prepare(source, folder, shapes=None, inputs=None, files=()):
    """`source` is a model or the path of one."""
    if isinstance(source, onnx.ModelProto):
        onnx.save(source, folder / "given.onnx")
        source = folder / "given.onnx"
    analysis = OrtAnalysis()
    for name in analysis.load(str(source), "m.onnx"):
        for place in (folder, folder / "external"):
            place.mkdir(exist_ok=True)
            shutil.copyfile(Path(source).with_name(name), place / name)
    recipe = inputs and msgspec.convert(inputs, Inputs)
    given = GivenInputs(shapes=shapes or {}, recipe=recipe, files={str(file): file.name for file in files})
    return analysis, analysis.prepare(str(folder), given)


def given(folder, **arrays):
    """The arguments that give a model these real inputs."""
    np.savez(folder / "given.npz", **arrays)
    return {"inputs": {"path": "given.npz"}, "files": [folder / "given.npz"]}


def run(source, folder, shapes=None, session=OrtSession, **real):
    """Times a model once, and returns what was prepared, its outputs and their agreement with the reference."""
    analysis, prepared = prepare(source, folder, shapes, **real)
    session = session()
    session.configure(str(folder / ONNX_FILE), 1, [], {})
    session.load(str(folder / INPUTS_FILE), None)
    session.warm_up(0)
    session.infer(str(folder / CHECKED_FILE), file := str(folder / "outputs.npz"))
    return prepared, read_outputs(file)[0], analysis.evaluator.against_reference(file, generated=not real)


def explain(source, folder, shapes=None, options=None, **real):
    """What the analysis process and the probe do for one profiled round."""
    analysis, prepared = prepare(source, folder, shapes, **real)
    session = OrtSession()
    session.configure(str(folder / ONNX_FILE), 1, [], options or {})
    session.load(str(folder / INPUTS_FILE), str(folder / "pass"))
    session.warm_up(0)
    session.sample()
    runs = session.save_profile().timed_runs
    analysis.add_profile(str(folder / "pass/profile.json"), str(folder / "pass/optimised.onnx"), runs)
    explanation = analysis.explain()
    explanation.notes = [note.text for note in explanation.notes] + prepared.notes
    return explanation
