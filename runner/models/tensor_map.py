"""Which source tensor each tensor of ONNX Runtime's optimised graph stands for.

Most keep their name. The rest are recognised by how the optimiser that renamed them works. A tensor "stands
for" another when it holds the same values, perhaps in another layout or precision.
"""

import re
from collections import deque

from runner.models.graph import Graph, Node

NO_OPS = ("Identity", "Dropout")
_PREFIXES = re.compile(r"^(?:InsertedPrecisionFreeCast_|InsertedCast_|_if_(?:then|else)_branch_)+")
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
    """The source operator behind a kernel's: Conv for FusedConv, NhwcFusedConv and QLinearConv."""
    return re.sub(r"^(?:Nhwc)?(?:Fused|QLinear|Q(?=Gemm))?", "", op) or op


def namesake(kernel: Node, source: Graph) -> Node | None:
    """The source node that a kernel is named after, or has the weights of, if it does that node's operation."""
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
    """With `channels_last`, a reordering kernel also does a Transpose of the model's."""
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
        candidates = (name, bare, bare.removesuffix("/duplicated"))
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
        """The blocked-layout pass names a kernel after the tensor that it first replaced."""
        names = (stem, stem.removesuffix("_bn"), stem.removesuffix("_mul"))
        return next(filter(None, map(self._source_tensor, names)), None)

    def _after_absorbed(self, kernel: Node, tensor: str) -> str:
        """Such a Conv may then take in an Add (as a fourth input) and an activation (as an attribute)."""
        if len(kernel.inputs) > 3 and kernel.inputs[3] and not self._ends_in_sum(tensor):
            tensor = self._next(tensor, ("Add", "Sum"))
        activation = kernel.attributes.get("activation")
        if activation is None or self.source.producer[tensor].op == activation:
            return tensor
        if activation in _GATED:
            return self._after_gate(tensor, activation)
        return self._next(tensor, (activation, *(_CLAMPS if activation in _CLAMPS else ())))

    def _after_gate(self, tensor: str, op: str) -> str:
        """The end of the activation `op` on `tensor`: the product at which its two branches meet."""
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
        """Whether an earlier pass already fused the sum of two computed tensors into this one."""
        node = self.source.producer[tensor]
        if len(node.inputs) == 1 or node.op == "Clip":
            node = self.source.producer.get(node.inputs[0], node)
        return node.op in ("Add", "Sum") and not any(name in self.source.static for name in node.inputs)

    def _next(self, tensor: str, ops: tuple[str, ...]) -> str:
        """The output of the consumer of `tensor` that is one of `ops`; `tensor` itself if there is none."""
        pending = [tensor]
        while pending:
            for node in self.source.consumers.get(pending.pop(), ()):
                if node.op in ops:
                    return node.outputs[0]
                if node.op in NO_OPS:
                    pending.append(node.outputs[0])
        return tensor
