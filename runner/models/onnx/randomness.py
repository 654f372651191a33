"""The nodes that draw random numbers: their seeds, and what depends on them."""

import zlib
from collections import Counter
from collections.abc import Iterator

import onnx

from runner.models.onnx.graph import RANDOM, Graph, Node
from runner.models.onnx.inputs import steered_node
from runner.models.onnx.loader import all_graphs

_EXACT_IN_FLOAT32 = 2**24 - 1


def seed_nodes(model: onnx.ModelProto) -> None:
    """Seed each random node that has no seed. The seed is its place among its like, since exporters renumber names."""
    seen: Counter[str] = Counter()
    for node in (node for graph in all_graphs(model.graph) for node in graph.node):
        may_draw = node.op_type in RANDOM or (node.op_type == "Dropout" and len(node.input) > 2)
        if may_draw and node.domain in ("", "ai.onnx") and all(each.name != "seed" for each in node.attribute):
            seen[node.op_type] += 1
            seed = zlib.crc32(f"{node.op_type} {seen[node.op_type]}".encode()) % _EXACT_IN_FLOAT32 + 1
            node.attribute.append(onnx.helper.make_attribute("seed", seed if node.op_type == "Dropout" else seed / 1))


def random_outputs(graph: Graph) -> set[str]:
    """Return the outputs that depend on a node that draws random numbers."""
    drawn: set[str] = set()
    for node in graph.nodes:
        if _draws(node, graph) or drawn.intersection(node.inputs):
            drawn.update(name for each in _with_parents(node) for name in each.outputs if name)
    return drawn & graph.outputs


def random_work(graph: Graph) -> str | None:
    """Describe a node whose amount of work depends on random numbers, if there is one."""
    return steered_node([name for node in graph.nodes if _draws(node, graph) for name in node.outputs], graph)


def _draws(node: Node, graph: Graph) -> bool:
    mode = graph.constants.get(node.inputs[2]) if node.op == "Dropout" and len(node.inputs) > 2 else None
    return node.op in RANDOM or bool(mode and mode.values and mode.values[0])


def _with_parents(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.parent
