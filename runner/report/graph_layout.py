"""Placing the boxes of one module of the graph in rows, with Graphviz's dot."""

import functools
import itertools
import threading
from dataclasses import dataclass

Edge = tuple[int, int]
Place = tuple[int, int]
"""A row, and the distance in pixels from the axis."""

# A folded box as graph.js draws it, in pixels.
WIDTH, HEIGHT = 224, 50
# dot's time grows quickly with the number of rows that edges pass. Beyond this many, the longest edges get no route.
MAX_PASSED = 1500

_POINTS_PER_INCH = 72
_graphviz = threading.Lock()  # It has global state, and pages are written by several threads.


@dataclass(frozen=True)
class Layout:
    places: list[Place]
    routes: dict[Edge, list[int]]
    """Where an edge crosses each row between its ends. The page draws an edge that has no route as an arc."""


def lay_out(count: int, edges: list[Edge]) -> Layout:
    """Place boxes that are numbered in topological order. The first and the last get a row of their own, on the axis.

    A model is mostly a series of equal blocks, so the graph is cut at each box that no edge passes, and each kind of
    block is laid out once.
    """
    leaving: list[list[int]] = [[] for _ in range(count)]
    for source, target in _routable(count, edges):
        leaving[source].append(target)
    reach = [0, *itertools.accumulate((max(targets, default=0) for targets in leaving), max)]
    cuts = [box for box in range(count) if reach[box] <= box]
    places: list[Place] = [(0, 0)]
    routes: dict[Edge, list[int]] = {}
    for first, last in itertools.pairwise(cuts):
        inside = tuple((a - first, b - first) for a in range(first, last) for b in sorted(leaving[a]))
        block, top = _block(last - first + 1, inside), places[-1][0]
        places += [(top + row, x) for row, x in block.places[1:]]
        routes |= {(a + first, b + first): route for (a, b), route in block.routes.items()}
    return Layout(places, routes)


def _routable(count: int, edges: list[Edge]) -> list[Edge]:
    forward = sorted(edge for edge in edges if edge[0] < edge[1])
    rows = [0] * count
    for source, target in forward:
        rows[target] = max(rows[target], rows[source] + 1)
    # A box that nothing feeds, such as a weight's conversion, will stand just above its first reader.
    for source, leaving in itertools.groupby(forward, key=lambda edge: edge[0]):
        if source and not rows[source]:
            rows[source] = min(rows[target] for _, target in leaving) - 1
    passed = sorted((rows[target] - rows[source] - 1, (source, target)) for source, target in forward)
    totals = itertools.accumulate(crossed for crossed, _ in passed)
    return [edge for (_, edge), total in zip(passed, totals, strict=True) if total <= MAX_PASSED]


@functools.lru_cache(maxsize=1024)
def _block(count: int, edges: tuple[Edge, ...]) -> Layout:
    column = Layout([(row, 0) for row in range(count)], {})
    if count == 2:
        return column
    try:
        import pygraphviz
    except ImportError:  # It has no wheel for this platform.
        return column
    with _graphviz:
        graph = pygraphviz.AGraph(string=_dot(count, edges))
        graph.layout("dot")
        centres = [_point(graph.get_node(box).attr["pos"]) for box in range(count)]
        lines = {edge: [*map(_point, (graph.get_edge(*edge).attr["pos"] or "").split())] for edge in edges}
        graph.close()
    heights = sorted({y for _, y in centres}, reverse=True)
    rows, axis = {y: row for row, y in enumerate(heights)}, centres[0][0]
    places = [(rows[y], round(x - axis)) for x, y in centres[:-1]] + [(len(rows) - 1, 0)]
    routes = {
        (a, b): [round(_crossing(line, y) - axis) for y in heights[places[a][0] + 1 : places[b][0]]]
        for (a, b), line in lines.items()
        if line
    }
    return Layout(places, routes)


def _dot(count: int, edges: tuple[Edge, ...]) -> str:
    """Describe a block by numbers alone, so that no text of a model reaches Graphviz."""
    shortcuts = _shortcuts(count, edges)
    size = f"width={WIDTH / _POINTS_PER_INCH:.3f} height={HEIGHT / _POINTS_PER_INCH:.3f}"
    statements = [
        "graph [splines=polyline nodesep=0.3 nslimit=4]",
        f'node [shape=box fixedsize=true label="" {size}]',
        "edge [dir=none]",
        *map(str, range(count)),
        "{rank=source; 0}",
        f"{{rank=sink; {count - 1}}}",
        # The heavier edges stay straight, so a shortcut goes round the main path.
        *(f"{a} -> {b} [weight={1 if (a, b) in shortcuts else 12}]" for a, b in edges),
    ]
    return f"digraph {{ {'; '.join(statements)} }}"


def _shortcuts(count: int, edges: tuple[Edge, ...]) -> set[Edge]:
    """Return the edges whose ends a longer path joins too."""
    reached: list[set[int]] = [set() for _ in range(count)]
    found = set()
    for a, b in sorted(edges, key=lambda edge: (-edge[0], edge[1])):
        if b in reached[a]:
            found.add((a, b))
        reached[a] |= {b, *reached[b]}
    return found


def _point(text: str) -> tuple[float, float]:
    x, y = text.split(",")
    return float(x), float(y)


def _crossing(line: list[tuple[float, float]], y: float) -> float:
    """Return where a line that runs downwards is at a height."""
    for (x0, y0), (x1, y1) in itertools.pairwise(line):
        if y0 >= y > y1:
            return x0 + (x1 - x0) * (y0 - y) / (y0 - y1)
    return line[-1][0]
