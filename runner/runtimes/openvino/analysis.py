"""OpenVINO in the analysis process: its kernels become layers under their source nodes.

A kernel tells only some of the nodes that it computes: a convolution with a folded BatchNormalization names just the
latter. So it also covers the nodes above those, as far as the nodes that another kernel has.
"""

import math
import re
import statistics
from collections import defaultdict
from pathlib import Path

import msgspec

from runner.models.onnx.analysis import OnnxAnalysis
from runner.models.onnx.flops import FORMULAS, VIEWS, Shapes, beside_macs, other_operations
from runner.models.onnx.fusion import QUANTIZERS, Removal, main_node
from runner.models.onnx.graph import Graph, Node
from runner.models.onnx.rewriting import Names
from runner.models.protocol import Explanation
from runner.models.work import Step, live_bytes
from runner.results.model import CPU, Layer
from runner.runtimes.openvino.probe import Kernel, Port, Profile
from runner.runtimes.openvino.runtime import OpenVinoCalls
from runner.stats.summary import quartiles

_IDLE = ("Input", "Output", "Reshape")
_CONVERSIONS = ("Reorder", "Convert")
_MULTIPLIES = re.compile("Conv(?!ert)|Deconv|FullyConnected|MatMul|Attention|RNN")
_OPS = {"Convert": "Cast", "FakeQuantize": "QuantizeLinear", "MVN": "MeanVarianceNormalization"}
_ANY_OP = ("Subgraph", "Eltwise")
"""These kinds of kernel go by the operator of their main node."""
_FOLDED = ("BatchNormalization", *QUANTIZERS)
"""Beside a convolution or a matrix product, these are part of its weights or its scale."""
_PRECISIONS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "u8": "int8", "i8": "int8", "i32": "int32"}


class OpenVinoAnalysis(OnnxAnalysis, OpenVinoCalls):
    def __init__(self) -> None:
        self._layers: list[Layer] = []
        self._seconds: dict[str, list[list[float]]] = defaultdict(list)

    def add_profile(self, file: str) -> None:
        """Each session is traced on its own, since OpenVINO numbers the names that it makes up."""
        profile = msgspec.json.decode(Path(file).read_bytes(), type=Profile)
        shapes = profile.shapes | {name: typed.shape for name, typed in self._shapes.items()}
        found = _layers(profile.kernels, self._measured, shapes)
        self._layers = self._layers or [layer for layer, _ in found]
        for layer, kernel in found:
            self._seconds[layer.id].append(kernel.seconds)

    def explain(self) -> Explanation:
        for layer in self._layers:
            every = [seconds for times in self._seconds[layer.id] for seconds in times]
            layer.seconds, layer.samples = statistics.median(every), [*map(statistics.median, self._seconds[layer.id])]
            layer.spread = quartiles(every) or (layer.seconds, layer.seconds)
        graph, ran = self._measured, {name for layer in self._layers for name in layer.nodes}
        removed = {node: _why_removed(node, graph) for node in graph.nodes if node.name not in ran}
        return self._explanation(self._layers, removed)


def _layers(kernels: list[Kernel], graph: Graph, shapes: dict[str, list[int]]) -> list[tuple[Layer, Kernel]]:
    kernels = [kernel for kernel in kernels if kernel.seconds]
    covers, names = _trace(kernels, graph), Names()
    # Where kernels share a node, its work is that of the first that could do it.
    owners = sorted(kernels, key=lambda kernel: not _MULTIPLIES.search(kernel.kind))
    owner = {node: kernel.name for kernel in reversed(owners) for node in covers[kernel.name]}
    writers: dict[str, list[str]] = {}
    layers = []
    for kernel, live in zip(kernels, _live_bytes(kernels), strict=True):
        nodes = covers[kernel.name]
        fed_by = list(dict.fromkeys(name for port in kernel.inputs for name in writers.get(port.source, [])))
        if kernel.kind not in _IDLE and (nodes or any(kernel.seconds)):
            layer = _layer(kernel, nodes, fed_by, names)
            layer.live_bytes = live
            if layer.origin != "untraced":
                layer.macs, layer.operations = _work([node for node in nodes if owner[node] == kernel.name], shapes)
            layers.append((layer, kernel))
            fed_by = [layer.id]
        writers |= {port.source: fed_by for port in kernel.outputs}
    return layers


def _trace(kernels: list[Kernel], graph: Graph) -> dict[str, list[Node]]:
    """Return the source nodes that each kernel covers, by its name."""

    def producers(tensors: list[str]) -> list[Node]:
        return [graph.producer[name] for name in tensors if name in graph.producer and name not in graph.static]

    named = {kernel.name: producers(kernel.computes) for kernel in kernels}
    told = {k.name: [node for node in named[k.name] if node.op not in VIEWS and k.kind not in _IDLE] for k in kernels}
    # A kernel that names no node works towards those of the kernel that reads its output.
    towards: dict[str, list[Node]] = {}
    for kernel in reversed(kernels):
        goal = named[kernel.name] or towards.get(kernel.outputs[0].source if kernel.outputs else "", [])
        towards |= dict.fromkeys((kernel.name, *(port.source for port in kernel.inputs)), goal)
    taken, covers = {node for nodes in told.values() for node in nodes}, {}
    for kernel in kernels:
        nodes = dict.fromkeys(told[kernel.name])
        is_helper = kernel.kind in _IDLE or (kernel.kind in _CONVERSIONS and not nodes)
        pending = [] if is_helper else list(towards[kernel.name])
        while pending:
            for above in (node for node in producers(pending.pop().inputs) if node not in taken):
                taken.add(above)
                pending.append(above)
                nodes |= {} if above.op in VIEWS else {above: None}
        covers[kernel.name] = sorted(nodes, key=lambda node: node.index)
    for node in (node for node in graph.nodes if node.parent):  # A loop or a branch is one kernel.
        next((nodes for nodes in covers.values() if node.parent in nodes), []).append(node)
    return covers


def _layer(kernel: Kernel, nodes: list[Node], fed_by: list[str], names: Names) -> Layer:
    op = _OPS.get(kernel.kind, kernel.kind)
    main = main_node(op, [node for node in nodes if not node.parent]) if nodes else None
    read = [port for port in kernel.inputs if kernel.kind != "Gather" or port is not kernel.inputs[0]]
    sizes = [_bytes(port) for port in (*read, *kernel.outputs) if port.shape is not None]
    return Layer(
        id=names.fresh(main.name if main else f"{op}({', '.join(fed_by) or 'input'})"),
        op=main.op if main and op in _ANY_OP else op,
        nodes=[node.name for node in nodes],
        origin="source" if main else "inserted" if kernel.kind in _CONVERSIONS else "untraced",
        kernel=f"{kernel.kind} ({kernel.primitive})",
        provider=CPU,
        precision=_PRECISIONS.get(kernel.precision, kernel.precision.replace("i", "int", 1)),
        input_shapes=[port.shape for port in kernel.inputs if port.shape is not None],
        output_shapes=[port.shape for port in kernel.outputs if port.shape is not None],
        fed_by=fed_by,
        calls=1,
        bytes=sum(sizes) if len(sizes) == len(read) + len(kernel.outputs) else None,
    )


def _work(nodes: list[Node], shapes: dict[str, list[int]]) -> tuple[int | None, int | None]:
    """Return the MACs and the other operations of those nodes; None where a formula or a shape is missing."""

    def call(node: Node) -> Shapes:
        ends = (
            {at: shapes[name] for at, name in enumerate(end) if name in shapes} for end in (node.inputs, node.outputs)
        )
        return Shapes(node.op, node.attributes, *ends)

    if any(node.has_body for node in nodes):  # How often a body ran is not told.
        return None, None
    heavy = [call(node) for node in nodes if node.op in FORMULAS]
    rest = [call(node) for node in nodes if node.op not in FORMULAS and not (heavy and node.op in _FOLDED)]
    try:
        macs = sum(FORMULAS[each.op](each) for each in heavy)
    except (KeyError, IndexError, ValueError):
        return None, None
    try:
        others = [*map(beside_macs, heavy), *map(other_operations, rest)]
    except KeyError:
        others = [None]
    return (macs or None, None) if None in others else (macs, sum(filter(None, others)))


def _live_bytes(kernels: list[Kernel]) -> list[int] | list[None]:
    written = {port.source for kernel in kernels for port in kernel.outputs}
    if any(port.shape is None for kernel in kernels for port in kernel.outputs):
        return [None] * len(kernels)
    steps = [
        Step(
            {port.source: _bytes(port) for port in kernel.inputs if port.source in written},
            {port.source: _bytes(port) for port in kernel.outputs if kernel.kind not in ("Input", "Output")},
            is_view=kernel.kind == "Reshape",
        )
        for kernel in kernels
    ]
    return live_bytes(steps, {kernel.inputs[0].source for kernel in kernels if kernel.kind == "Output"})


def _bytes(port: Port) -> int:
    return math.prod(port.shape or []) * port.bits // 8


def _why_removed(node: Node, graph: Graph) -> Removal:
    if graph.static.issuperset(node.outputs):
        return "constant"
    return "no-op" if any(name in graph.outputs or graph.consumers.get(name) for name in node.outputs) else "unused"
