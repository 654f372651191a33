"""Telling which source node of head is which of base."""

from collections.abc import Hashable, Sequence

from rapidfuzz.distance import Indel, Levenshtein

from runner.results.model import SourceNode

Matches = dict[str, str]
"""From head's ids to base's."""


def match_nodes(base: list[SourceNode], head: list[SourceNode]) -> Matches:
    """By name, unless structure alone fits better: after renumbering, Conv_12 is in both and is another node."""
    in_base = {node.id: node for node in base}
    named = {node.id: node.id for node in head if node.id in in_base and in_base[node.id].op == node.op}
    base, head = _in_canonical_order(base), _in_canonical_order(head)
    candidates = (_align(base, head, named), _align(base, head, {}))
    return max(candidates, key=lambda matches: _fit(matches, in_base, head))


def _signature(node: SourceNode) -> str:
    return repr((node.op, sorted(node.attributes.items()), node.weights))


def _in_canonical_order(nodes: list[SourceNode]) -> list[SourceNode]:
    """Depth first from the outputs, so that it depends neither on names nor on the order in the file."""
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
    """Add to `known` by edit distance: first equal nodes, then those of one operator in the gaps between them."""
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
    """How many nodes keep their attributes and weights, and how many edges are kept."""
    pairs = [(node, in_base[matches[node.id]]) for node in head if node.id in matches]
    edges = sum(matches.get(name) in theirs.fed_by for ours, theirs in pairs for name in ours.fed_by)
    return edges + sum(_signature(ours) == _signature(theirs) for ours, theirs in pairs)
