"""The layer table in a browser, on results made by hand."""

import json

import pytest

from runner.report.site import Site
from runner.results.model import SourceLine
from runner.results.run import JobResult
from tests.support.records import benchmark, layer

LONG = "model.encoder.stages.{}.self_attention.output_projection.dense_{}"


@pytest.fixture
def report(tmp_path):
    source = SourceLine("models/net.py", 88)
    result = benchmark(
        layer(
            "a b c d e", 4e-3, module="stem", macs=9, precision="int8", source=source, output_shapes=[[1, 64, 56, 56]]
        ),
        layer("f", 3e-3, "Relu", module=LONG.format(1, "left"), output_shapes=[[1, 640]]),
        layer("g", 2e-3, "Add", module=LONG.format(2, "right"), input_shapes=[[11, 64], [7, 5]]),
        layer("expand3x3", 1e-3),
    )
    result.model.nodes[4].op = "Relu"
    result.model.nodes[-1].attributes = {"fused_activation_function": "TANH"}
    site = Site(tmp_path)
    site.write_assets()
    return site.write_profile("index", JobResult(partition="p", status="ok", benchmarks=[result]), tmp_path / "no log")


def shown(page):
    return "".join(page.locator("table.layers tbody tr:visible td:first-child").all_inner_texts())


def test_the_table_filters_keeps_its_state_downloads_and_fits_a_phone(report, page):
    page.goto(report.as_uri())
    assert "Computed in int8" in " ".join(page.locator(".tiles").inner_text().split())
    search, count = page.get_by_label("Filter layers"), page.locator("output")
    typed = dict.fromkeys(
        ["1x64", "1×64", "1 X 64", "[1, 64]", "(1,64,56,56)", "56*56", "stem", "models/net.py:88"], "1"
    )
    typed |= {"7x5": "3", "3x3": "4", "stages.2 add": "3", "2x2": "", "tanh": "4", "relu": "12"}
    assert {text: search.fill(text) or shown(page) for text in typed} == typed
    assert count.inner_text() == "2 of 4 layers, 70.0% of the time"

    page.get_by_role("button", name="Time", exact=True).last.click()
    page.locator("#p-b1-1 b").click()
    panel = page.locator(".selected")
    panel.get_by_text("models/net.py:88").wait_for()
    page.goto((report.parent / "assets/report.css").as_uri())
    page.go_back()
    assert (search.input_value(), shown(page), count.inner_text()) == ("relu", "21", "2 of 4 layers, 70.0% of the time")

    panel.get_by_role("button", name="Close").press("Enter")
    assert (panel.is_visible(), page.url, page.evaluate("document.activeElement.textContent")) == (
        False,
        report.as_uri(),
        "1",
    )
    page.keyboard.press("Enter")
    panel.wait_for()
    page.keyboard.press("Escape")
    assert not panel.is_visible()

    for name, file in {
        "CSV": "result-1.csv",
        "JSON": "result.json",
        "trace for Perfetto": "result-1.trace.json",
    }.items():
        with page.expect_download() as started:
            page.get_by_role("link", name=name, exact=True).click()
        assert started.value.suggested_filename == file
        assert started.value.path().read_bytes() == (report.parent / file).read_bytes()
    assert json.loads(started.value.path().read_bytes())["traceEvents"][1]["name"] == "stem"

    page.set_viewport_size({"width": 390, "height": 800})
    page.locator(".scroll:has(.layers)").evaluate("table => table.scrollLeft = 500")
    name = page.locator("#p-b1-2 b")
    assert name.inner_text() == LONG.format(1, "left")
    assert 0 < name.bounding_box()["x"] < 390 - name.bounding_box()["width"]
    labels = page.locator("[data-bars=layers] dt")
    assert LONG.format(2, "right") in labels.all_inner_texts()
    assert labels.evaluate_all("labels => labels.every(label => label.scrollWidth <= label.clientWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
