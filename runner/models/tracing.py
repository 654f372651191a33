"""Which source nodes each of ONNX Runtime's kernels covers.

Kernel names cannot tell: the optimiser fuses, renames and reuses them. Tensors can. A kernel covers the
source nodes that lie between the tensors its inputs stand for and those its outputs stand for.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import onnx

from runner.models.graph import Graph, Node, read_graph
from runner.models.rewriting import separate_scopes
from runner.models.tensor_map import HELPERS, NO_OPS, QUANTIZERS, base_op, map_tensors, namesake

Removal = Literal["constant", "no-op", "duplicate", "unused"]
# Kernels whose tensors in between are unknown all name the nodes they share. Past this many, that says nothing.
MAX_SHARED = 8
_CAN_TRANSPOSE = ("Transpose", "ReorderInput", "ReorderOutput", "FusedMatMul", "Gemm", "FusedGemm")


@dataclass
class Trace:
    covers: dict[Node, list[Node]]
    """By kernel. Empty for one that the runtime inserted; missing for one that could not be traced."""
    stands_for: dict[str, str]
    removed: dict[Node, Removal]


def read_optimised(file: str) -> Graph:
    proto = onnx.load(file, load_external_data=False).graph
    separate_scopes(proto)
    return read_graph(proto)


def trace(source: Graph, optimised: Graph) -> Trace:
    return _Tracer(source, optimised).run()


class _Tracer:
    def __init__(self, source: Graph, optimised: Graph) -> None:
        self.source = source
        self.optimised = optimised
        self.stands_for = map_tensors(source, optimised)
        self.live = set(self.stands_for.values())
        self.value = _value_numbers(source)

    def run(self) -> Trace:
        covers: dict[Node, list[Node]] = {}
        lost: set[Node] = set()
        for group in self._groups():
            nodes = self._between(group)
            shares = self._share(group, nodes)
            covers |= shares
            if len(shares) < len(group):
                lost.update(nodes)
        self._follow_moved_transposes(covers)
        covered = {node for nodes in covers.values() for node in nodes} | lost
        computed = {self.value[name] for node in covered for name in node.outputs}
        needed = self._needed()
        removed = {n: self._why_removed(n, computed, needed) for n in self.source.nodes if n not in covered}
        return Trace(covers, self.stands_for, removed)

    def _groups(self) -> list[list[Node]]:
        """Kernels joined by tensors that stand for nothing known. Nearly every kernel is a group of its own."""
        leader = {kernel: kernel for kernel in self.optimised.nodes}

        def find(kernel: Node) -> Node:
            while leader[kernel] is not kernel:
                leader[kernel] = leader[leader[kernel]]
                kernel = leader[kernel]
            return kernel

        for name, kernel in self.optimised.producer.items():
            if name not in self.stands_for:
                for consumer in self.optimised.consumers.get(name, ()):
                    leader[find(consumer)] = find(kernel)
        groups = defaultdict(list)
        for kernel in self.optimised.nodes:
            groups[find(kernel)].append(kernel)
        return list(groups.values())

    def _between(self, group: list[Node]) -> list[Node]:
        known = self.stands_for
        inputs = {self.value[known[name]] for kernel in group for name in kernel.inputs if name in known}
        outputs = [known[name] for kernel in group for name in kernel.outputs if name in known]
        # By value, because the runtime computes equal nodes once and feeds the survivor to all consumers.
        pending = [name for name in outputs if self.value[name] not in inputs]
        if not pending and (node := namesake(group[0], self.source)):
            return [node]
        found: set[Node] = set()
        while pending:
            node = self.source.producer.get(pending.pop())
            if node is None or node in found:
                continue
            found.add(node)
            pending += [name for name in node.inputs if name and self._is_inside(name, node, inputs)]
        ops = {kernel.op for kernel in group}
        return sorted((n for n in found if n.op in ops or n.op not in NO_OPS), key=lambda node: node.index)

    def _is_inside(self, name: str, consumer: Node, inputs: set[int]) -> bool:
        """Whether the kernel that covers `consumer` also computes this input of it."""
        if self.value[name] in inputs or name in self.source.static:
            return False
        # One DequantizeLinear may run as a kernel for one consumer and be fused into another.
        producer = self.source.producer.get(name)
        return not consumer.has_body and (name not in self.live or bool(producer and producer.op == "DequantizeLinear"))

    def _share(self, group: list[Node], nodes: list[Node]) -> dict[Node, list[Node]]:
        """Divide a group's nodes among its kernels. A time is never split by guess."""
        if len(group) == 1:
            return {group[0]: nodes} if nodes or _is_helper(group[0]) else {}
        shares: dict[Node, list[Node]] = {}
        left = dict.fromkeys(nodes)
        for kernel in group:
            if (node := namesake(kernel, self.source)) in left:
                shares[kernel] = [node]
                del left[node]
        workers = [kernel for kernel in group if kernel not in shares and not _is_helper(kernel)]
        helpers = [kernel for kernel in group if kernel not in shares and _is_helper(kernel)]
        if not workers:
            # What is left was fused into a kernel that kept its name, or else done by the helpers.
            workers = [kernel for kernel in shares if not _is_helper(kernel)][-1:] or helpers[-1:] or group[-1:]
        shares |= {kernel: [] for kernel in helpers}
        if len(workers) == 1 or len(left) <= MAX_SHARED:
            for kernel in workers:
                if together := [*shares.get(kernel, []), *left]:
                    shares[kernel] = sorted(together, key=lambda node: node.index)
        return shares

    def _follow_moved_transposes(self, covers: dict[Node, list[Node]]) -> None:
        """The optimiser pushes a Transpose down past other nodes, which then seem to cover it.

        It belongs to the kernel that does it now, or to none if it met its inverse on the way.
        """
        for kernel in [kernel for kernel, nodes in covers.items() if kernel.op == "Transpose" and not nodes]:
            above = self.optimised.producer.get(kernel.inputs[0])
            for _ in range(MAX_SHARED):
                if above is None or above.op in _CAN_TRANSPOSE or not above.inputs:
                    break
                if passed := [node for node in covers.get(above, []) if node.op == "Transpose"]:
                    covers[kernel] = passed[:1]
                    break
                above = self.optimised.producer.get(above.inputs[0])
        for kernel, nodes in covers.items():
            if kernel.op not in _CAN_TRANSPOSE and any(node.op == base_op(kernel.op) for node in nodes):
                covers[kernel] = [node for node in nodes if node.op != "Transpose"]

    def _needed(self) -> set[Node]:
        needed: set[Node] = set()
        pending = list(self.source.outputs)
        while pending:
            if (node := self.source.producer.get(pending.pop())) and node not in needed:
                needed.add(node)
                pending += node.inputs
        return needed

    def _why_removed(self, node: Node, computed: set[int], needed: set[Node]) -> Removal:
        if node not in needed:
            return "unused"
        if all(name in self.source.static for name in node.outputs) or node.has_body:
            return "constant"
        if node.parent and node.parent.name not in self.optimised.by_name and node.op not in NO_OPS:
            return "unused"
        return "duplicate" if node.op not in NO_OPS and self.value[node.outputs[0]] in computed else "no-op"


def main_node(kernel: Node, nodes: list[Node]) -> Node:
    """The covered node that a layer is called after: the one whose operation the kernel is."""
    op = base_op(kernel.op)
    heavy = ("Conv", "MatMul", "Gemm")
    return min(nodes, key=lambda n: (n.op != op, not n.op.startswith(heavy), n.op in (*HELPERS, *QUANTIZERS)))


def _is_helper(kernel: Node) -> bool:
    return kernel.op in HELPERS or kernel.op in QUANTIZERS


def _value_numbers(graph: Graph) -> dict[str, int]:
    """Equal numbers for tensors that the same operations make from the same inputs."""
    numbers: dict[object, int] = {}
    value: dict[str, int] = defaultdict(lambda: numbers.setdefault(object(), len(numbers)))
    for name, constant in graph.constants.items():
        value[name] = numbers.setdefault(constant.identity, len(numbers))
    for node in graph.nodes:
        inputs = tuple(value[name] for name in node.inputs)
        recipe = (node.op, node.domain, node.parent, inputs, tuple(sorted(node.attributes.items())))
        for position, name in enumerate(node.outputs):
            if node.op in NO_OPS and position == 0 and inputs and name not in graph.outputs:
                value[name] = inputs[0]
            elif name and not node.op.startswith("Random"):
                value[name] = numbers.setdefault((recipe, position), len(numbers))
    return value
