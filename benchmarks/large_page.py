"""Large pages in Chromium (targets: DenseNet's under 500 kB, usable in 1.5 s, sorts in 100 ms; its graph in 1 s)."""

import shutil
import statistics
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.alternating import compare, profile
from tests.support.graphs import LIGHT
from tests.support.networks import residual_network, write_page

# Each figure runs until the frame after the work has been painted.
PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
SORT = f"""async (column) => {{
    const started = performance.now();
    document.querySelectorAll("table.layers th")[column].click();
    {PAINTED} return performance.now() - started; }}"""
UNFOLD = f"""async () => {{
    const started = performance.now();
    document.querySelector("[data-do=unfold]").click();
    {PAINTED} return performance.now() - started; }}"""


def visit(browser, file):
    """Seconds until the table works and the first charts are drawn, for the median of its sorts, and for the
    first view that needs Plotly."""
    page = browser.new_page(viewport={"width": 1440, "height": 1300})
    page.goto(Path(file).as_uri())
    page.wait_for_selector("table.layers th button")
    usable = page.evaluate(f"async () => {{ {PAINTED} return performance.now(); }}")
    sorts = [page.evaluate(SORT, column) for column in (0, 1, 2, 4, 6)]
    started = time.perf_counter()
    page.get_by_role("button", name="Timeline").click()
    page.wait_for_selector("[data-chart=timeline] .trace path", state="attached")
    timeline = time.perf_counter() - started
    page.close()
    return usable / 1000, statistics.median(sorts) / 1000, timeline


def visit_graph(browser, file):
    """Seconds from the start of loading until the graph is painted, and for unfolding it, if that is offered."""
    page = browser.new_page(viewport={"width": 1440, "height": 1300})
    page.goto(f"{Path(file).as_uri()}#p-b1-graph-1", timeout=0)
    usable = page.evaluate(f"async () => {{ {PAINTED} return performance.now(); }}")
    assert page.locator(".graph-box").count()
    unfolding = page.evaluate(UNFOLD) if page.get_by_role("button", name="Unfold all").is_visible() else None
    page.close()
    return usable / 1000, unfolding and unfolding / 1000


def graphs(browser, folder, densenet):
    pages = [("DenseNet-121", densenet, 5)]
    for count, visits in ((1000, 5), (20_000, 1)):
        result, started = residual_network(count), time.perf_counter()
        file = write_page(folder / f"graph-{count}", result)
        written = time.perf_counter() - started
        print(f"  {count} made-up layers: {file.stat().st_size / 1000:.0f} kB, written in {written:.2f} s")
        pages.append((f"{count} made-up layers", file, visits))
    for label, file, visits in pages:
        usable, unfolding = zip(*(visit_graph(browser, file) for _ in range(visits)), strict=True)
        unfolded = f", all unfolded in {statistics.median(unfolding):.2f} s" if unfolding[0] else ""
        print(f"  graph of {label}: usable in {statistics.median(usable):.2f} s{unfolded}, n = {visits}", flush=True)


def main(folder):
    large, small = (
        profile(LIGHT / f"light_{name}.onnx", "--measurements", 1)["report"] for name in ("densenet121", "squeezenet")
    )
    print(f"  size: {Path(large).stat().st_size / 1000:.0f} kB against {Path(small).stat().st_size / 1000:.0f} kB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        visit(browser, small)
        for index, label in enumerate(("usable, charts drawn", "sort", "opening the timeline")):
            compare(label, lambda at=index: visit(browser, large)[at], lambda at=index: visit(browser, small)[at], 8)
        graphs(browser, folder, large)
        browser.close()
