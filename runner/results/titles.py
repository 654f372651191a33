"""The names that layers are shown by. No two layers of a model have the same one."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from runner.results.comparison import LayerChange
from runner.results.model import Layer


def distinct_titles(layers: Sequence[Layer | LayerChange]) -> dict[str, str]:
    """Return each layer's title by its id.

    Layers that share a module add their operator, and a number if they share that too: "blocks.0 · Add 2". If only one
    of them has parameters, that one keeps the module's name.
    """
    sharing = defaultdict(list)
    for layer in {layer.id: layer for layer in layers}.values():
        sharing[layer.title].append(layer)
    titles = {}
    for title, group in sharing.items():
        owners = group if len(group) == 1 else [x for x in group if isinstance(x, Layer) and x.parameters]
        if len(owners) == 1:
            titles[owners[0].id] = title
        others = [layer for layer in group if layer.id not in titles]
        counts, seen = Counter(layer.op for layer in others), Counter[str]()
        for layer in others:
            seen[layer.op] += 1
            titles[layer.id] = f"{title} · {layer.op}" + f" {seen[layer.op]}" * (counts[layer.op] > 1)
    return titles


def change_titles(changes: Sequence[LayerChange], head: Sequence[Layer]) -> list[str]:
    """Return a title for each change, in order. A removed layer's id is the base's, so head may use it too."""
    kept, removed = distinct_titles(head), distinct_titles([x for x in changes if not x.head_layers])
    return [kept.get(x.id, x.title) if x.head_layers else removed[x.id] for x in changes]
