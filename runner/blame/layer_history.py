"""Following each layer through a history, also where an export renamed it."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from runner.blame.groups import group_layers
from runner.blame.matching import match_nodes
from runner.results.benchmark import Benchmark
from runner.results.history import Point
from runner.results.model import Layer
from runner.results.titles import distinct_titles


def follow_layers(points: Sequence[Point], load: Callable[[Point], Benchmark | None]) -> list[Point]:
    """Return the points with each layer under the title that it had last.

    `load` gives a point's result. It is called only where the model's graph changed, or is not known.
    """
    followed: list[Point] = []
    names: dict[str, str] = {}
    used: set[str] = set()
    newer: Benchmark | None = None
    graph = ""

    def fresh(layer: Layer, title: str) -> str:
        wanted = (title, f"{title} ({layer.op})", f"{title} ({layer.id})")
        used.add(name := next((each for each in wanted if each not in used), f"{wanted[-1]} {len(used)}"))
        return name

    for point in reversed(points):
        is_known = bool(graph) and point.graph == graph
        if point.layers and not is_known and (found := load(point)):
            heirs = _heirs(found, newer) if newer else {}
            titles = distinct_titles(found.layers)
            names = {x.id: names.get(heirs.get(x.id, "")) or fresh(x, titles[x.id]) for x in found.layers}
            newer, graph, is_known = found, point.graph, True
        times: dict[str, float] = {}
        for name, seconds in point.layers.items():
            title = names.get(name, name) if is_known else name
            times[title] = times.get(title, 0) + seconds
        followed.append(replace(point, layers=times))
    return followed[::-1]


def _heirs(older: Benchmark, newer: Benchmark) -> dict[str, str]:
    """Return, for each older layer that lives on, the slowest of the newer layers that do its work."""
    if not (older.model and newer.model):
        return {}
    groups = group_layers(older.layers, newer.layers, match_nodes(older.model.nodes, newer.model.nodes))
    return {
        x.id: max(group.head, key=lambda layer: layer.time).id for group in groups if group.head for x in group.base
    }
