import onnx
import pytest

from tests.support import graphs

HOSTILE = '</script><script>alert(1)</script><a href="x">'


@pytest.fixture
def run(daisy, project):
    onnx.save(graphs.small_cnn(first=HOSTILE), project.write("m.onnx", ""))
    project.workflow({HOSTILE: {"model": "m.onnx"}, "echo": f"echo '{HOSTILE}'"}, on="push")
    project.push(message=f"{HOSTILE}\n\n{HOSTILE}")
    daisy("repo", "add", "p", project.remote)
    return daisy.watch()[0]


def shown(page):
    return page.locator("table.layers tbody tr:visible b").all_inner_texts()


def test_the_site_opens_from_disk_sorts_filters_and_keeps_text_as_text(daisy, run, page):
    layers = run["jobs"][0]["benchmarks"][0]["layers"]
    page.goto((daisy.home / "site/index.html").as_uri())
    page.get_by_role("link", name="p", exact=True).click()
    page.get_by_role("link", name=HOSTILE).click()
    assert page.locator("h1").inner_text() == HOSTILE
    page.wait_for_selector("[data-chart=operators] .bars path")
    assert any(text.endswith('<a href="x">') for text in page.locator("[data-chart=layers] .ytick").all_text_contents())
    assert page.locator('a[href="x"], svg a').count() == 0

    assert shown(page) == [layer["id"] for layer in sorted(layers, key=lambda layer: -layer["seconds"])]
    page.get_by_role("button", name="#").press("Enter")
    assert shown(page) == [layer["id"] for layer in layers]
    page.get_by_role("button", name="#").click()
    assert shown(page) == [layer["id"] for layer in reversed(layers)]
    page.get_by_label("Filter layers").fill("RELU")
    assert shown(page) == [HOSTILE]
    assert f"1 of {len(layers)} layers" in page.locator("output").inner_text()

    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.wait_for_timeout(1000)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_tables_read_without_javascript(run, browser):
    page = browser.new_page(java_script_enabled=False)
    page.goto(f"file://{run['report']}")
    assert HOSTILE in shown(page)
