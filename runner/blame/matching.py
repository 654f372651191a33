"""Matching the head's source nodes to the base's, and grouping the layers that do the same part of the model."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from rapidfuzz.distance import Indel, Levenshtein

from runner.results.model import Layer, SourceNode

Matches = dict[str, str]
"""The id of the base's node, by the id of the head's."""
BASE, HEAD = 0, 1
_Key = tuple[int, str]


def match_nodes(base: list[SourceNode], head: list[SourceNode]) -> Matches:
    """Match by name, unless structure alone fits better. After renumbering, Conv_12 may be another node."""
    in_base = {node.id: node for node in base}
    named = {node.id: node.id for node in head if node.id in in_base and in_base[node.id].op == node.op}
    base, head = _in_canonical_order(base), _in_canonical_order(head)
    candidates = (_align(base, head, named), _align(base, head, {}))
    return max(candidates, key=lambda matches: _fit(matches, in_base, head))


def _signature(node: SourceNode) -> str:
    return repr((node.op, sorted(node.attributes.items()), node.weights))


def _in_canonical_order(nodes: list[SourceNode]) -> list[SourceNode]:
    """Order nodes depth first from the outputs, so that neither their names nor the file's order matters."""
    by_id = {node.id: node for node in nodes}
    feeders = {name for node in nodes for name in node.fed_by}
    ends = sorted((node for node in nodes if node.id not in feeders), key=lambda node: node.op)
    ordered: list[SourceNode] = []
    seen: set[str] = set()
    pending = [(node, False) for node in reversed(ends)]
    while pending:
        node, fed = pending.pop()
        if fed:
            ordered.append(node)
        elif node.id not in seen:
            seen.add(node.id)
            pending += [(node, True), *((by_id[name], False) for name in reversed(node.fed_by))]
    return ordered


def _align(base: list[SourceNode], head: list[SourceNode], known: Matches) -> Matches:
    """Extend `known` by edit distance: first equal nodes, then nodes with the same operator in the gaps."""
    matches, taken = dict(known), set(known.values())
    keys = _numbered(
        [(node.id,) if node.id in taken else _signature(node) for node in base],
        [(known[node.id],) if node.id in known else _signature(node) for node in head],
    )
    gap = (0, 0)
    for block in Levenshtein.editops(*keys).as_matching_blocks():  # The last is an empty one at the end.
        theirs = [node for node in base[gap[0] : block.a] if node.id not in taken]
        ours = [node for node in head[gap[1] : block.b] if node.id not in known]
        for inner in Indel.editops(*_numbered([n.op for n in theirs], [n.op for n in ours])).as_matching_blocks():
            matches |= {ours[inner.b + step].id: theirs[inner.a + step].id for step in range(inner.size)}
        matches |= {head[block.b + step].id: base[block.a + step].id for step in range(block.size)}
        gap = (block.a + block.size, block.b + block.size)
    return matches


def _numbered(first: Sequence[Hashable], second: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    numbers: dict[Hashable, int] = {}
    ours, theirs = ([numbers.setdefault(key, len(numbers)) for key in keys] for keys in (first, second))
    return ours, theirs


def _fit(matches: Matches, in_base: dict[str, SourceNode], head: list[SourceNode]) -> int:
    """Score a matching: the number of nodes that keep their attributes and weights, plus the edges that are kept."""
    pairs = [(node, in_base[matches[node.id]]) for node in head if node.id in matches]
    edges = sum(matches.get(name) in theirs.fed_by for ours, theirs in pairs for name in ours.fed_by)
    return edges + sum(_signature(ours) == _signature(theirs) for ours, theirs in pairs)


@dataclass
class Group:
    base: list[Layer] = field(default_factory=list)
    head: list[Layer] = field(default_factory=list)


def group_layers(base: list[Layer], head: list[Layer], matches: Matches) -> list[Group]:
    """Group layers by source node, in the head's order and then the removed. A kernel's name may be reused."""
    sides, sets = (base, head), _Sets()
    counterparts = ({theirs: ours for ours, theirs in matches.items()}, matches)
    for side, layers in enumerate(sides):
        covering = {node: layer.id for layer in sides[1 - side] for node in layer.nodes}
        covering |= {main_node(layer): layer.id for layer in sides[1 - side] if layer.nodes}
        for layer in layers:
            # Only the main node counts. One Relu is much like another, and may have been matched wrongly.
            if layer.nodes and (other := covering.get(counterparts[side].get(main_node(layer), ""))):
                sets.join((side, layer.id), (1 - side, other))
    likenesses: tuple[Callable[[int, Layer], Hashable], ...] = (
        lambda side, layer: (layer.op, *(sets.find((side, name)) for name in layer.fed_by)),
        lambda _, layer: (layer.op, repr(layer.input_shapes), repr(layer.output_shapes)),
        lambda side, layer: layer.provider if layer.origin == "untraced" else (side, layer.id),
    )
    for likeness in likenesses:
        _join_alike(sides, sets, likeness)
    groups: dict[_Key, Group] = defaultdict(Group)
    for layer in head:
        groups[sets.find((HEAD, layer.id))].head.append(layer)
    for layer in base:
        groups[sets.find((BASE, layer.id))].base.append(layer)
    return list(groups.values())


def main_node(layer: Layer) -> str:
    return layer.id if layer.id in layer.nodes else layer.nodes[0]


class _Sets:
    def __init__(self) -> None:
        self.above: dict[_Key, _Key] = {}

    def find(self, key: _Key) -> _Key:
        while (above := self.above.get(key, key)) != key:
            self.above[key] = self.above[above]
            key = self.above[key]
        return key

    def join(self, first: _Key, second: _Key) -> None:
        root = self.find(second)
        self.above[self.find(first)] = root
        self.above[root] = root  # So `above` holds all that have a partner.


def _join_alike(sides: tuple[list[Layer], list[Layer]], sets: _Sets, like: Callable[[int, Layer], Hashable]) -> None:
    """Pair the layers that have no source node and no partner yet, in execution order."""
    base, head = ([x for x in sides[side] if not x.nodes and (side, x.id) not in sets.above] for side in (BASE, HEAD))
    waiting = defaultdict(list)
    for layer in reversed(base):
        waiting[like(BASE, layer)].append(layer)
    for layer in head:
        if partners := waiting[like(HEAD, layer)]:
            sets.join((HEAD, layer.id), (BASE, partners.pop().id))
