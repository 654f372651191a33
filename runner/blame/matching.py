"""Telling which source node of one model is which of another. Blame, side-by-side tables and histories all use this.

Nodes are matched by the content of their weights, then by module or name, then by their place beside a node that is
matched, and last by their order.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace
from rapidfuzz.distance import Indel, Levenshtein

from runner.results.comparison import NodeChanges
from runner.results.model import SourceNode

Matches = dict[str, str]
"""The id of the base's node, by the id of the head's."""
Key = Callable[[SourceNode], Hashable]

_INDEX = re.compile(r"\.\d+(?=\.|$)|_\d+(?=/|$)")
"""The number in PyTorch's blocks.1 or Keras's conv2d_3."""
_KINDS = {
    "matmul": r"(Fused|QLinear|DynamicQuantize)?MatMul\w*|(Fused|Q)?Gemm|FULLY_CONNECTED|BATCH_MATMUL",
    "conv": r"(Fused|QLinear)?Conv(Integer)?|(DEPTHWISE_)?CONV_[23]D",
    "gather": r"Gather(BlockQuantized)?|EMBEDDING_LOOKUP",
}


def match_nodes(base: list[SourceNode], head: list[SourceNode]) -> Matches:
    """Numbered modules and names count only if they fit no worse than structure alone: an export may renumber both."""
    if [*map(_identity, base)] == [*map(_identity, head)]:
        return {node.id: node.id for node in head}
    base, head = _in_canonical_order(base), _in_canonical_order(head)
    sure = _by_key(base, head, lambda node: node.content, {})
    sure = _by_key(base, head, lambda node: node.module and _INDEX.sub("", node.module), sure)
    by_name = functools.partial(_by_key, base, head, lambda node: node.id)
    by_module = _by_key(base, _with_bases_numbers(base, head, sure), lambda node: node.module, sure)
    starts = [by_name(by_module), by_module, by_name(sure), sure]
    distinct = (start for at, start in enumerate(starts) if start not in starts[:at])
    candidates = (_align(base, head, _with_neighbours(base, head, start)) for start in distinct)
    return max(candidates, key=lambda matches: _fit(matches, base, head))


def blocks_of(module: str | None) -> list[str]:
    """Return the numbered modules that it lies in, the outermost first: layer3.1 for layer3.1.conv1."""
    return [module[: found.end()] for found in _INDEX.finditer(module)] if module else []


def _identity(node: SourceNode) -> object:
    return node.id, node.op, node.module, node.fed_by, node.weights


def _with_bases_numbers(base: list[SourceNode], head: list[SourceNode], sure: Matches) -> list[SourceNode]:
    """Give each block of head the number that its `sure` nodes had in base. One whose number was taken gets none."""
    modules, was = {node.id: node.module for node in base}, dict[str, str]()
    for node in (node for node in head if node.id in sure):
        was.update(zip(blocks_of(node.module), blocks_of(modules[sure[node.id]]), strict=False))
    taken = set(was.values())

    def renumbered(module: str) -> str | None:
        block = next((block for block in reversed(blocks_of(module)) if block in was or block in taken), "")
        return was[block] + module[len(block) :] if block in was else None if block else module

    return [replace(node, module=node.module and renumbered(node.module)) for node in head]


@functools.cache
def kind_of(op: str) -> str:
    """Return the work that an operator does, whatever its precision or format: a MatMulNBits is still a product."""
    plain = re.sub(r"^QLinear|_2D$", "", op).replace("_", "").lower()
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, op)), plain)


def _by_key(base: list[SourceNode], head: list[SourceNode], key: Key, known: Matches) -> Matches:
    """Add to `known` the nodes of one kind whose key no other node of their model has."""
    found: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, nodes in enumerate((base, head)):
        for node in (node for node in nodes if key(node)):
            found[key(node), kind_of(node.op)][side].append(node.id)
    pairs = ((ours[0], theirs[0]) for theirs, ours in found.values() if len(theirs) == len(ours) == 1)
    taken = set(known.values())
    return known | {ours: theirs for ours, theirs in pairs if ours not in known and theirs not in taken}


def _with_neighbours(base: list[SourceNode], head: list[SourceNode], known: Matches) -> Matches:
    """Add the nodes without weights that follow, or else precede, a matched node in the same way on both sides."""
    matches, taken = dict(known), set(known.values())
    for neighbours in (_readers, _feeders):
        theirs, ours, pending = neighbours(base), neighbours(head), list(matches)
        for name in pending:  # It grows meanwhile.
            free = (
                [x for x in theirs[matches[name]] if x.id not in taken],
                [x for x in ours[name] if x.id not in matches],
            )
            found = _by_key(*free, lambda node: not node.content and _signature(node), {}) if all(free) else {}
            matches |= found
            taken.update(found.values())
            pending += found
    return matches


def _readers(nodes: list[SourceNode]) -> dict[str, list[SourceNode]]:
    """A node follows only the last of its feeders, so a residual Add belongs to its branch and not to the skip."""
    place, readers = {node.id: at for at, node in enumerate(nodes)}, defaultdict(list)
    for node in (node for node in nodes if node.fed_by):
        readers[max(node.fed_by, key=place.__getitem__)].append(node)
    return readers


def _feeders(nodes: list[SourceNode]) -> dict[str, list[SourceNode]]:
    by_id = {node.id: node for node in nodes}
    return {node.id: [by_id[name] for name in dict.fromkeys(node.fed_by)] for node in nodes}


def _signature(node: SourceNode) -> str:
    return repr((node.op, sorted(node.attributes.items()), node.weights))


def _in_canonical_order(nodes: list[SourceNode]) -> list[SourceNode]:
    """Order nodes depth first from the outputs, so that neither their names nor the file's order matters."""
    by_id = {node.id: node for node in nodes}
    feeders = {name for node in nodes for name in node.fed_by}
    ends = sorted((node for node in nodes if node.id not in feeders), key=lambda node: kind_of(node.op))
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
    matches, taken = dict(known), {name: name for name in known.values()}
    keys = _numbered(
        [(node.id,) if node.id in taken else _signature(node) for node in base],
        [(known[node.id],) if node.id in known else _signature(node) for node in head],
    )
    gap = (0, 0)
    for block in Levenshtein.editops(*keys).as_matching_blocks():  # The last is an empty one at the end.
        theirs, ours = _unmatched(base[gap[0] : block.a], taken), _unmatched(head[gap[1] : block.b], known)
        for inner in Indel.editops(*_numbered(*([key for _, key in x] for x in (theirs, ours)))).as_matching_blocks():
            matches |= {ours[inner.b + step][0]: theirs[inner.a + step][0] for step in range(inner.size)}
        matches |= {head[block.b + step].id: base[block.a + step].id for step in range(block.size)}
        gap = (block.a + block.size, block.b + block.size)
    return matches


def _unmatched(nodes: list[SourceNode], names: Matches) -> list[tuple[str, Hashable]]:
    """Return each unmatched node's id, with its kind and the matched node before it, which no match may cross."""
    found: list[tuple[str, Hashable]] = []
    before = None
    for node in nodes:
        before = names.get(node.id, before)
        found += [] if node.id in names else [(node.id, (kind_of(node.op), before))]
    return found


def _numbered(first: Sequence[Hashable], second: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    numbers: dict[Hashable, int] = {}
    ours, theirs = ([numbers.setdefault(key, len(numbers)) for key in keys] for keys in (first, second))
    return ours, theirs


def _fit(matches: Matches, base: list[SourceNode], head: list[SourceNode]) -> int:
    """Count the nodes that keep their attributes and weights, and the edges that are kept.

    An edge counts also if it now passes through new nodes. Otherwise an insertion would fit best at the model's end.
    """
    in_base = {node.id: node for node in base}
    theirs, ours = _matched_feeders(base, {name: name for name in matches.values()}), _matched_feeders(head, matches)
    pairs = [(node, in_base[matches[node.id]]) for node in head if node.id in matches]
    return sum(len(ours[a.id] & theirs[b.id]) + (_signature(a) == _signature(b)) for a, b in pairs)


def _matched_feeders(nodes: list[SourceNode], names: Matches) -> dict[str, set[str]]:
    """Return the base's names of the matched nodes above each node. An unmatched one passes on one of its own."""
    found: dict[str, set[str]] = {}
    for node in nodes:
        passed_on = (min(found.get(name, ()), default=None) for name in node.fed_by if name not in names)
        found[node.id] = {*filter(None, passed_on), *(names[name] for name in node.fed_by if name in names)}
    return found


def node_changes(base: list[SourceNode], head: list[SourceNode], matches: Matches) -> NodeChanges | None:
    """Return None if no node was added, removed or reshaped."""
    in_base, in_head = {node.id: node for node in base}, {theirs: ours for ours, theirs in matches.items()}

    def name(theirs: str) -> str:
        return in_head.get(theirs, f"base:{theirs}")

    pairs = ((node, in_base[matches[node.id]]) for node in head if node.id in matches)
    changes = NodeChanges(
        added=[node.id for node in head if node.id not in matches],
        reshaped=[ours.id for ours, theirs in pairs if ours.op == theirs.op and ours.weights != theirs.weights],
        removed=[replace(x, id=name(x.id), fed_by=[*map(name, x.fed_by)]) for x in base if x.id not in in_head],
        removed_edges=[(name(a), name(b.id)) for b in base if b.id in in_head for a in b.fed_by if a not in in_head],
    )
    return changes if changes != NodeChanges() else None
