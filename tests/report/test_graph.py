import itertools
import random
import sys

import pytest

from runner.report import graph_layout
from runner.report.graph import ENTRY, EXIT, MAX_PARTS, GraphView
from runner.report.graph_layout import WIDTH, lay_out
from tests.support.networks import compared, network, residual

INCEPTION = [(0, 1), (0, 2), (0, 4), (2, 3), (1, 5), (3, 5), (4, 5), (0, 5)]


def outline(measured):
    """The graph as nested lists: a module is its name and then its parts."""
    view = GraphView(measured)
    boxes = [layer.id for layer in measured.layers] + [f"-{each.title}" for each in view.removed]
    for name, parts, _ in view.page_data()["modules"]:
        boxes.append([name, *(boxes[part] for part in parts)])
    return boxes[-1]


@pytest.fixture
def fresh_layouts():
    graph_layout._block.cache_clear()
    yield
    graph_layout._block.cache_clear()


def test_branches_stand_side_by_side_and_a_shortcut_goes_round_them():
    layout = lay_out(6, INCEPTION)
    places = layout.places
    assert (places[0], places[5]) == ((0, 0), (3, 0))
    assert all(places[a][0] < places[b][0] for a, b in INCEPTION)
    for (row, x), (other_row, other_x) in itertools.combinations(places, 2):
        assert row != other_row or abs(x - other_x) >= WIDTH
    assert len(layout.routes[0, 5]) == 2
    for passed, at in enumerate(layout.routes[0, 5], start=1):
        assert all(abs(at - x) >= WIDTH / 2 for row, x in places if row == passed)


def test_equal_blocks_in_series_are_laid_out_once(fresh_layouts):
    places = lay_out(501, [(a + at, b + at) for at in range(0, 500, 5) for a, b in INCEPTION]).places
    assert graph_layout._block.cache_info().misses == 1
    assert places[495:] == [(row + 297, x) for row, x in places[:6]]


def test_without_graphviz_the_boxes_stand_in_a_column(fresh_layouts, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert lay_out(6, INCEPTION).places == [(row, 0) for row in range(6)]
    assert outline(network(*residual("a", "")))[1:] == ["a.conv1", "a.conv2", "a.add"]


def test_an_input_of_every_layer_does_not_make_the_layout_quadratic():
    chain = list(itertools.pairwise(range(300)))
    layout = lay_out(300, chain + [(0, box) for box in range(2, 300)])
    assert [row for row, _ in layout.places] == list(range(300))
    assert 0 < sum(map(len, layout.routes.values())) <= graph_layout.MAX_PASSED + 300


def test_many_branches_share_one_row():
    branches = range(1, 65)
    layout = lay_out(66, [(0, box) for box in branches] + [(box, 65) for box in branches])
    assert [row for row, _ in layout.places] == [0, *[1] * 64, 2]


def test_layers_fold_by_module_and_an_edge_passes_through_each_border():
    measured = network(("stem", "stem", ""), *residual("body.0", "stem"), *residual("body.1", "body.0.add"))
    blocks = [[name, f"{name}.conv1", f"{name}.conv2", f"{name}.add"] for name in ("body.0", "body.1")]
    assert outline(measured) == ["", "stem", ["body", *blocks]]
    first, _, body, model = GraphView(measured).modules
    assert first.edges == {(ENTRY, 1), (1, 2), (2, 3), (ENTRY, 3), (3, EXIT)}
    assert (body.edges, model.edges) == ({(ENTRY, 7), (7, 8)}, {(0, 9)})


def test_a_layer_without_a_module_joins_the_one_that_it_lies_within():
    chain = [("a", "/net/x/a", ""), ("(copy)", None, "a"), ("split", None, "(copy)"), ("b", "/net/x/b", "split")]
    assert outline(network(*chain, ("out", None, "b"))) == ["", ["/net/x", "a", "(copy)", "split", "b"], "out"]


def test_modules_that_are_called_twice_keep_every_layer():
    names = [("r1", "relu"), ("a1", "m.a"), ("b1", "m.b"), ("mid", "mid"), ("a2", "m.a"), ("r2", "relu")]
    measured = network(*((name, module, names[at - 1][0] if at else "") for at, (name, module) in enumerate(names)))
    assert outline(measured) == ["", "r1", ["m", "a1", "b1", "a2"], "mid", "r2"]


def test_a_long_flat_model_is_folded_into_runs():
    count = MAX_PARTS + 1
    runs = outline(network(*((f"n{at}", None, f"n{at - 1}" if at else "") for at in range(count))))[1:]
    assert len(runs) == 4
    assert [name for run in runs for name in run[1:]] == [f"n{at}" for at in range(count)]


def test_a_removed_block_stays_apart_from_the_block_that_took_its_name():
    def blocks(*contents):
        layers = [x for at in range(len(contents)) for x in residual(f"b.{at}", f"b.{at - 1}.add" if at else "")]
        return network(*layers, contents=[f"{content}{step}" for content in contents for step in range(3)])

    head = compared(blocks("x", "y", "z"), blocks("x", "z"))
    parts = outline(head)[1:]
    assert [part[0] for part in parts] == ["b.0", "b.1", "b.1"]
    assert parts[1][1:] == ["-b.1.conv1", "-b.1.conv2", "-b.1"]
    assert {(2, 6), (6, 7), (7, 8), (8, 3)} <= GraphView(head).edges


def test_a_result_stored_without_the_nodes_changes_still_shows_its_removed_layer():
    head = compared(network(("a", None, ""), ("b", None, "a")), network(("a", None, "")))
    head.comparison.nodes = None
    assert outline(head) == ["", "a", "-b"]
    assert [change[:2] for change in GraphView(head).page_data()["changes"]] == [[[1], "removed"]]


@pytest.mark.parametrize("seed", range(3))
def test_in_any_graph_each_layer_has_one_box_and_no_two_boxes_overlap(seed):
    draw = random.Random(seed)
    modules = [None, None, "a", "a.x", "a.y", "a.y.0", "b/c"]
    layers = [
        (f"n{at}", draw.choice(modules), " ".join(f"n{x}" for x in draw.sample(range(at), min(at, draw.randrange(3)))))
        for at in range(60)
    ]
    data = GraphView(network(*layers)).page_data()
    held = sorted(part for _, parts, _ in data["modules"] for part in parts)
    assert held == list(range(len(layers) + len(data["modules"]) - 1))
    for places, _ in data["layouts"]:
        for (row, x), (other_row, other_x) in itertools.combinations(places, 2):
            assert row != other_row or abs(x - other_x) >= WIDTH
