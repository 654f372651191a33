"""The changes that our copy of a model needs before it can be run and traced. None changes its work."""

from collections import Counter
from collections.abc import Mapping

import onnx

from runner.errors import InputError
from runner.models.loading import all_graphs, bodies, default_opset

OLDEST_OPSET = 7  # ONNX Runtime has no kernels for older ones.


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
    nodes = [node for graph in all_graphs(model.graph) for node in graph.node]
    uses = Counter(node.name for node in nodes)
    nameless = [node for node in nodes if not node.name or uses[node.name] > 1]
    names = Names({name for name, count in uses.items() if count == 1})
    for node in nameless:
        node.name = names.fresh(next(filter(None, node.output), node.op_type))
    count = sum(node.op_type != "Constant" for node in nameless)
    return [f"{count} nodes have no name of their own, and go by that of their first output."] if count else []


def upgrade_opset(model: onnx.ModelProto, shown_as: str) -> list[str]:
    opset = default_opset(model)
    if opset is None or opset >= OLDEST_OPSET:
        return []
    try:
        upgraded = onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:
        raise InputError(
            f"{shown_as} has opset {opset}, older than ONNX Runtime supports, and could not be upgraded "
            f"({str(error)[-300:]}). Export it again with opset {OLDEST_OPSET} or later."
        ) from None
    model.CopyFrom(upgraded)
    name_nodes(model)
    return [f"Opset {opset} is older than ONNX Runtime supports; a copy upgraded to opset {OLDEST_OPSET} was measured."]


def separate_scopes(graph: onnx.GraphProto) -> None:
    """Rename tensors of If, Loop and Scan bodies so that one name means one tensor in the whole model."""
    names = Names(set(_defined(graph)))
    for node in graph.node:
        for body in bodies(node):
            _rename(body, {}, names)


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
