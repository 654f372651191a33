"""The changes that our copy of a model needs before it can be run, traced or converted. None changes its work."""

from collections import Counter
from collections.abc import Mapping

import onnx
import onnx.inliner

from runner.errors import InputError
from runner.models.onnx.loader import all_graphs, bodies, default_opset
from runner.results.model import Tensor

PER_CHANNEL_OPSET, MIN_IR_VERSION = 13, 7
MAX_CALL_DEPTH, MAX_CALLS = 100, 200_000
_END = "\x1f"  # Marks where our name ends and the suffix that the inliner adds begins.


class Names:
    """Hands out names that are not taken yet."""

    def __init__(self, taken: set[str] | None = None) -> None:
        self._taken = taken or set()
        self._next: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._next[wanted] += 1
            name = f"{wanted}#{self._next[wanted] + 1}"
        self._taken.add(name)
        return name


def name_nodes(model: onnx.ModelProto) -> list[str]:
    """Give every node its id as its name: its own if that is unique, otherwise its first output's."""
    nameless = _give_ids([node for graph in all_graphs(model.graph) for node in graph.node])
    count = sum(node.op_type != "Constant" for node in nameless)
    return [f"Nodes without a name of their own ({count}) go by that of their first output."] if count else []


def inline_functions(model: onnx.ModelProto) -> list[str]:
    """Replace each call of a model-local function by its nodes, named CALL/NODE.

    The runtime would inline them too, under names of its own. Each call first gets its own copy of the function,
    so that the names can say which call a node belongs to.
    """
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    copies: list[onnx.FunctionProto] = []

    def specialise(nodes: list[onnx.NodeProto], depth: int) -> None:
        for call in nodes:
            if (function := functions.get((call.domain, call.op_type, call.overload))) is None:
                continue
            if depth > MAX_CALL_DEPTH or len(copies) > MAX_CALLS:
                raise InputError(
                    f'the function "{function.name}" calls itself, or expands without end. Export the model again.'
                )
            copies.append(copy := onnx.FunctionProto())
            copy.CopyFrom(function)
            copy.name = call.op_type = f"{function.name}.{len(copies)}"
            inner = [*copy.node, *(n for top in copy.node for b in bodies(top) for g in all_graphs(b) for n in g.node)]
            _give_ids(inner)
            for node in inner:
                node.name = f"{call.name.removesuffix(_END)}/{node.name.lstrip('/')}{_END}"
            specialise(inner, depth + 1)

    specialise([node for graph in all_graphs(model.graph) for node in graph.node], 0)
    if not copies:
        return []
    del model.functions[:]
    model.functions.extend(copies)
    model.CopyFrom(onnx.inliner.inline_local_functions(model, convert_version=False))
    for graph in all_graphs(model.graph):
        for node in graph.node:
            node.name = node.name.partition(_END)[0]
    name_nodes(model)
    return ["Calls of the model's own functions are shown as the nodes inside them, named CALL/NODE."]


def modernised(model: onnx.ModelProto, *, upgrade: bool) -> onnx.ModelProto:
    """Prepare a model for quantizing: raise its opset, and drop weights from its inputs, or they would stay float."""
    if upgrade and (default_opset(model) or PER_CHANNEL_OPSET) < PER_CHANNEL_OPSET:
        try:
            model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
        except Exception as error:
            raise InputError(
                f"this needs opset {PER_CHANNEL_OPSET}, and it could not be upgraded ({str(error)[-200:]}). "
                "Export it again with that opset or a later one."
            ) from None
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [entry for entry in model.graph.input if entry.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, MIN_IR_VERSION)
    return model


def drop_unused_domains(model: onnx.ModelProto) -> None:
    """Drop unused opset imports. The optimiser adds all it knows, in versions that a board's older runtime refuses."""
    used = {"", "ai.onnx", *(node.domain for graph in all_graphs(model.graph) for node in graph.node)}
    kept = [entry for entry in model.opset_import if entry.domain in used]
    del model.opset_import[:]
    model.opset_import.extend(kept)


def fix_input_shapes(graph: onnx.GraphProto, inputs: list[Tensor]) -> None:
    shapes = {tensor.name: tensor.shape for tensor in inputs}
    for entry in (entry for entry in graph.input if entry.name in shapes and entry.type.HasField("tensor_type")):
        dims = (onnx.TensorShapeProto.Dimension(dim_value=size) for size in shapes[entry.name])
        entry.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=dims))


def separate_scopes(graph: onnx.GraphProto) -> None:
    """Rename tensors of If, Loop and Scan bodies so that one name means one tensor in the whole model."""
    names = Names(set(_defined(graph)))
    for node in graph.node:
        for body in bodies(node):
            _rename(body, {}, names)


def _give_ids(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Give each node a unique name. Return the nodes that had none."""
    uses = Counter(node.name for node in nodes)
    nameless = [node for node in nodes if not node.name or uses[node.name] > 1]
    names = Names({name for name, count in uses.items() if count == 1})
    for node in nameless:
        node.name = names.fresh(next(filter(None, node.output), node.op_type))
    return nameless


def _defined(graph: onnx.GraphProto) -> list[str]:
    declared = [entry.name for entry in graph.input] + [tensor.name for tensor in graph.initializer]
    return list(dict.fromkeys(filter(None, [*declared, *(name for node in graph.node for name in node.output)])))


def _rename(graph: onnx.GraphProto, outer: Mapping[str, str], names: Names) -> None:
    renamed = {**outer, **{name: names.fresh(name) for name in _defined(graph)}}
    for entry in (*graph.input, *graph.output, *graph.value_info):
        entry.name = renamed.get(entry.name, entry.name)
    for tensor in graph.initializer:
        tensor.name = renamed[tensor.name]
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        for body in bodies(node):
            _rename(body, renamed, names)
