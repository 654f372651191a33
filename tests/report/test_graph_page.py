import itertools

import pytest

from tests.support.networks import compared, network, residual, residual_network, write_page

HOSTILE = '</script><img src=x onerror="alert(1)">'


def open_graph(page, folder, result):
    page.goto(write_page(folder, result).as_uri())
    page.locator(".graph").scroll_into_view_if_needed()
    page.locator(".graph-box").first.wait_for()


def box(page, title):
    return page.locator(f'.graph-box[title="{title}"]')


def selected(page):
    """The title of the selected box, which must be in view."""
    chosen = page.locator(".graph-box[aria-selected=true]")
    at, view = chosen.bounding_box(), page.get_by_role("tree").bounding_box()
    assert view["y"] <= at["y"] <= view["y"] + view["height"] - 20
    assert view["x"] - 20 <= at["x"] <= view["x"] + view["width"] - 100
    return chosen.get_attribute("title")


def test_a_diff_opens_on_the_blamed_layer_and_marks_each_change_in_words(page, tmp_path):
    body = [x for at in range(20) for x in residual(f"body.{at}", f"body.{at - 1}.add" if at else "stem")]
    base = network(("stem", "stem", ""), *body, ("old", "head.old", "body.19.add"), ("fc", "head.fc", "old"))
    head = network(("stem", "stem", ""), *body, ("new", "head.new", "body.19.add"), ("fc", "head.fc", "new"))
    head.layers[-2].op = head.model.nodes[-2].op = "Gemm"
    head.layers[-2].seconds, head.layers[-2].samples, head.latency.median = 9e-3, [9e-3] * 8, 71e-3
    base.model.nodes[-1].weights, head.model.nodes[-1].weights = [[8, 8]], [[16, 8]]
    head.layers[0].sqnr, head.layers[0].own_sqnr = 12.5, 12.5
    open_graph(page, tmp_path, compared(base, head))

    assert selected(page) == "head.new"
    assert all(words in box(page, "head.new").inner_text() for words in ("a cause", "+ added", "+9.00 ms"))
    assert all(words in box(page, "head.old").inner_text() for words in ("− removed", "−1.00 ms"))
    assert "reshaped" in box(page, "head.fc").inner_text()
    assert "+8.00 ms" in box(page, "head").inner_text()
    page.get_by_role("button", name="Next change").click()
    assert selected(page) in ("head.old", "head.fc")
    page.get_by_label("Colour by").select_option("time")
    assert "60.0 ms · 84.5%" in box(page, "body").inner_text()
    page.get_by_label("Colour by").select_option("error")
    assert "12.5 dB" in box(page, "stem").inner_text()


def test_the_graph_folds_finds_moves_and_links_to_the_table(page, tmp_path):
    result = residual_network(120)
    result.layers[0].module = HOSTILE
    open_graph(page, tmp_path, result)
    assert selected(page) == HOSTILE
    assert page.locator("img").count() == 0

    box(page, "stage1").click()
    for key in ("ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert selected(page) == "stage1.0.conv1"
    assert "stage1.0.conv1 (Conv)" in page.locator(".graph-details").inner_text()
    page.keyboard.press("Enter")
    page.locator(".selected h4", has_text="stage1.0.conv1").wait_for()
    for key in ("ArrowLeft", "ArrowLeft"):
        page.get_by_role("tree").press(key)
    assert (selected(page), box(page, "stage1.0.conv1").count()) == ("stage1.0", 0)

    page.keyboard.press("/")
    page.keyboard.type("STAGE3 conv2")
    page.keyboard.press("Enter")
    assert selected(page) == "stage3.1.conv2"
    assert "2 of 10" in page.locator(".graph-found").inner_text()

    page.locator("#p-b1-63 .to-graph").click()
    box(page, "stage2.0.conv2").wait_for()
    assert selected(page) == "stage2.0.conv2"
    before = box(page, "stage2.0.conv2").bounding_box()
    box(page, "stage2.0.conv1").hover(position={"x": 9, "y": 9})
    page.mouse.down()
    page.mouse.move(before["x"] + 109, before["y"], steps=3)
    page.mouse.up()
    assert selected(page) == "stage2.0.conv2"
    assert box(page, "stage2.0.conv2").bounding_box()["x"] == pytest.approx(before["x"] + 100, abs=2)
    page.keyboard.press("-")
    assert box(page, "stage2.0.conv2").bounding_box()["width"] == pytest.approx(before["width"] / 1.3, abs=1)


@pytest.mark.slow
def test_unfolded_branches_do_not_overlap_and_two_fingers_zoom_on_a_phone(page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 800})
    branches = [x for name in ("a.x", "a.y", "b", "c") for x in residual(name, "stem")]
    open_graph(page, tmp_path, network(("stem", "stem", ""), *branches, ("sum", "sum", "a.x.add a.y.add b.add c.add")))
    page.get_by_role("button", name="Unfold all").click()
    page.get_by_role("button", name="Fit").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    boxes = [each.bounding_box() for each in page.locator(".graph-box.layer").all()]
    assert len(boxes) == 14
    for a, b in itertools.combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) >= a["width"] or abs(a["y"] - b["y"]) >= a["height"]

    view, touch = page.get_by_role("tree").bounding_box(), page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 40), ("touchMove", 60), ("touchMove", 80), ("touchEnd", 0)):
        fingers = [{"x": 195 + side * apart, "y": view["y"] + 200, "id": side + 1} for side in (-1, 1) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    assert box(page, "stem").bounding_box()["width"] == pytest.approx(2 * boxes[0]["width"], rel=0.02)


@pytest.mark.slow
def test_a_page_of_20000_layers_opens_and_finds_its_last(page, tmp_path):
    page.set_default_timeout(120_000)
    open_graph(page, tmp_path, residual_network(20_001, modules=False))
    page.get_by_label("Find in the graph").fill("stage666.6.add")
    assert selected(page) == "stage666.6.add"
    assert page.locator(".graph-box").count() < 500
