"""Which source nodes each of ONNX Runtime's kernels covers.

Kernel names cannot tell: the optimiser fuses, renames and reuses them. Tensors can. A kernel covers the
source nodes that lie between the tensors its inputs stand for and those its outputs stand for.

Most tensors keep their name. The rest are recognised by how the optimiser that renamed them works. A tensor "stands
for" another when it holds the same values, perhaps in another layout or precision.
"""

import re
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Literal

import onnx

from runner.models.onnx.graph import RANDOM, Graph, Node, read_graph
from runner.models.onnx.rewriting import separate_scopes

NO_OPS = ("Identity", "Dropout")
_PREFIXES = re.compile(r"^(?:InsertedPrecisionFreeCast_|InsertedCast_|_if_(?:then|else)_branch_)+")
_RENAMED = re.compile(r"#\d+$")  # By `separate_scopes`, where the optimiser gave two bodies the same name.
_TOKEN = re.compile(r"(?:_token_\d+|/duplicated)+$")
_NCHWC = re.compile(r"(.+)_nchwc(?:_token_\d+)?")
ALWAYS_INSERTED = ("ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost")
# Operators that optimisers add around others, and that change only layout or type.
HELPERS = (*ALWAYS_INSERTED, "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast", "Identity")
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_CLAMPS = ("Relu", "Clip")
# Activations of the form x * f(x), which a kernel applies as one and exporters write as several nodes.
_GATED = ("HardSwish", "QuickGelu", "Gelu", "FastGelu")
_IN_A_GATE = ("Mul", "Div", "Add", "Pow", "Erf", "Tanh", "Sigmoid", "HardSigmoid")


def base_op(op: str) -> str:
    """Return the source operator behind a kernel's: Conv for FusedConv, NhwcFusedConv and QLinearConv."""
    return re.sub(r"^(?:Nhwc)?(?:Fused|QLinear|Q(?=Gemm))?", "", op) or op


def namesake(kernel: Node, source: Graph) -> Node | None:
    """Return the source node whose name or weights a kernel has, if the kernel does that node's operation."""
    name = _TOKEN.sub("", _PREFIXES.sub("", kernel.name))
    node = source.by_name.get(kernel.name) or source.by_name.get(name)
    if node is None and kernel.op == "QLinearConv" and len(kernel.inputs) > 3:  # Version 1.15 gives it a new name.
        readers = source.consumers.get(kernel.inputs[3], [])
        readers = [n for r in readers for n in (source.consumers.get(r.outputs[0], []) if r.op in QUANTIZERS else [r])]
        node = readers[0] if len(readers) == 1 else None
    return node if node and base_op(node.op) == base_op(kernel.op) else None


def map_tensors(source: Graph, optimised: Graph) -> dict[str, str]:
    return _Mapper(source, optimised).run()


def _only_copies(kernel: Node) -> bool:
    """Return whether a kernel only copies. With `channels_last`, a reordering also does a Transpose of the model's."""
    return kernel.op in ALWAYS_INSERTED and not kernel.attributes.get("channels_last")


class _Mapper:
    def __init__(self, source: Graph, optimised: Graph) -> None:
        self.source = source
        self.optimised = optimised
        self.stands_for: dict[str, str] = {}

    def run(self) -> dict[str, str]:
        for name in (*self.optimised.inputs, *self.optimised.producer):
            if (found := self._source_tensor(name)) is not None:
                self.stands_for[name] = found
        for kernel in reversed(self.optimised.nodes):
            if _only_copies(kernel) and kernel.outputs[0] in self.stands_for:
                self.stands_for.setdefault(kernel.inputs[0], self.stands_for[kernel.outputs[0]])
        for kernel in self.optimised.nodes:
            if any(name and name not in self.stands_for for name in kernel.outputs):
                for name, found in zip(kernel.outputs, self._outputs_of(kernel), strict=False):
                    self.stands_for.setdefault(name, found)
        self.stands_for.pop("", None)
        return self.stands_for

    def _source_tensor(self, name: str) -> str | None:
        bare = _PREFIXES.sub("", name)
        candidates = (name, bare, bare.removesuffix("/duplicated"), _RENAMED.sub("", bare))
        return next((candidate for candidate in candidates if self.source.has_tensor(candidate)), None)

    def _outputs_of(self, kernel: Node) -> list[str]:
        if (named := _NCHWC.fullmatch(kernel.name)) and (tensor := self._replaced_tensor(named[1])):
            return [self._after_absorbed(kernel, tensor)]
        first = self.stands_for.get(kernel.inputs[0]) if kernel.inputs else None
        if node := namesake(kernel, self.source):
            feeder = self.source.producer.get(node.inputs[0]) if node.inputs else None
            reads_integers = feeder and feeder.op == "DequantizeLinear" and first == feeder.inputs[0]
            if reads_integers or (kernel.op.startswith(("QLinear", "QGemm")) and kernel.op != node.op):
                return [self._next(self._next(node.outputs[0], _CLAMPS), ("QuantizeLinear",))]
            return node.outputs
        if first is None:
            return []
        if kernel.op in _GATED:
            return [self._after_gate(first, kernel.op)]
        for reader in self.source.consumers.get(first, ()) if kernel.op.startswith("Nhwc") else ():
            before = reader.outputs[0]
            if reader.op == "DequantizeLinear" and (after := self._next(before, (base_op(kernel.op),))) != before:
                return [self._next(after, ("QuantizeLinear",))]
        if kernel.op in QUANTIZERS or kernel.op.startswith("Nhwc"):
            return [self._next(first, (base_op(kernel.op),))]
        if kernel.op in ALWAYS_INSERTED and not _only_copies(kernel):
            return [self._next(first, ("Transpose",))]
        return [first] if kernel.op in HELPERS else []

    def _replaced_tensor(self, stem: str) -> str | None:
        """Return the source tensor in a kernel's name. The blocked-layout pass names kernels after their tensors."""
        names = (stem, stem.removesuffix("_bn"), stem.removesuffix("_mul"))
        return next(filter(None, map(self._source_tensor, names)), None)

    def _after_absorbed(self, kernel: Node, tensor: str) -> str:
        """Follow `tensor` past the Add (a fourth input) and the activation (an attribute) that a Conv took in."""
        if len(kernel.inputs) > 3 and kernel.inputs[3] and not self._ends_in_sum(tensor):
            tensor = self._next(tensor, ("Add", "Sum"))
        activation = kernel.attributes.get("activation")
        if activation is None or self.source.producer[tensor].op == activation:
            return tensor
        if activation in _GATED:
            return self._after_gate(tensor, activation)
        return self._next(tensor, (activation, *(_CLAMPS if activation in _CLAMPS else ())))

    def _after_gate(self, tensor: str, op: str) -> str:
        """Return the output of the activation `op` on `tensor`: the product at which its two branches meet."""
        if (whole := self._next(tensor, (op,))) != tensor:
            return whole
        inside, pending = {tensor}, deque([tensor])
        while pending:
            for node in self.source.consumers.get(pending.popleft(), ()):
                computed = [name for name in node.inputs if name not in self.source.static]
                if node.op not in _IN_A_GATE or not inside.issuperset(computed):
                    continue
                if node.op == "Mul" and len(set(computed)) == 2:
                    # GELU has a factor of one half, on one of the branches or after they meet.
                    halved = any(self.source.producer[name].op == "Mul" for name in computed if name != tensor)
                    last = op in ("Gelu", "FastGelu") and not halved
                    return self._next(node.outputs[0], ("Mul",)) if last else node.outputs[0]
                inside.add(node.outputs[0])
                pending.append(node.outputs[0])
        return tensor

    def _ends_in_sum(self, tensor: str) -> bool:
        """Return whether an earlier pass already fused the sum of two computed tensors into this one."""
        node = self.source.producer[tensor]
        if len(node.inputs) == 1 or node.op == "Clip":
            node = self.source.producer.get(node.inputs[0], node)
        return node.op in ("Add", "Sum") and not any(name in self.source.static for name in node.inputs)

    def _next(self, tensor: str, ops: tuple[str, ...]) -> str:
        """Return the output of the consumer of `tensor` that is one of `ops`, or `tensor` itself if there is none."""
        pending = [tensor]
        while pending:
            for node in self.source.consumers.get(pending.pop(), ()):
                if node.op in ops:
                    return node.outputs[0]
                if node.op in NO_OPS:
                    pending.append(node.outputs[0])
        return tensor


Removal = Literal["constant", "no-op", "duplicate", "unused", "not-taken"]
# Kernels that are joined by unknown tensors all list the nodes that they share. A longer list would be of no use.
MAX_SHARED = 8
_CAN_TRANSPOSE = ("Transpose", "ReorderInput", "ReorderOutput", "FusedMatMul", "Gemm", "FusedGemm")


@dataclass
class Trace:
    covers: dict[Node, list[Node]]
    """Each kernel's source nodes. The list is empty for an inserted kernel, and missing for an untraced one."""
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
        self.value = value_numbers(source)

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
        """Group the kernels that are joined by unknown tensors. Nearly every kernel is a group of its own."""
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
        # Compare by value, because the runtime computes equal nodes once and feeds the result to all consumers.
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
        """Return whether the kernel that covers `consumer` also computes its input `name`."""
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
        """Give each moved Transpose to the kernel that now does it, or to none if it cancelled out.

        The optimiser pushes a Transpose down past other nodes, which then seem to cover it.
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


def main_node(kernel_op: str, nodes: list[Node]) -> Node:
    """Return the covered node that a layer is named after: the one whose operation the kernel does."""
    op = base_op(kernel_op)
    heavy = ("Conv", "MatMul", "Gemm")
    return min(nodes, key=lambda n: (n.op != op, not n.op.startswith(heavy), n.op in (*HELPERS, *QUANTIZERS)))


def _is_helper(kernel: Node) -> bool:
    return kernel.op in HELPERS or kernel.op in QUANTIZERS


def value_numbers(graph: Graph) -> dict[str, int]:
    """Number the tensors, so that those made by the same operations from the same inputs get the same number."""
    numbers: dict[object, int] = {}
    value: dict[str, int] = defaultdict(lambda: numbers.setdefault(object(), len(numbers)))
    for name, constant in graph.constants.items():
        value[name] = numbers.setdefault(constant.identity, len(numbers))
    for node in graph.nodes:
        inputs = tuple(value[name] for name in node.inputs)
        recipe = (node.op, node.domain, node.parent, node.body, inputs, tuple(sorted(node.attributes.items())))
        for position, name in enumerate(node.outputs):
            if node.op in NO_OPS and position == 0 and inputs and name not in graph.outputs:
                value[name] = inputs[0]
            elif name and node.op not in RANDOM:
                value[name] = numbers.setdefault((recipe, position), len(numbers))
    return value
