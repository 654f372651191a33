from pathlib import Path

import pytest

from tests.support import needs

COUNTING = "awk 'BEGIN { for (i = 0; i < 2000000; i++) sum += i }'"


@pytest.mark.part
def test_the_flame_graph_is_drawn_and_tags_filter(daisy, project, page):
    needs.perf()
    variants = {"old": {"tags": {"baseline": True, "lib": "<b>a"}, "profiler": "perf"}, "new": {"tags": {"lib": "b"}}}
    project.workflow({"sum": {"command": COUNTING, "measurements": 4, "variants": variants}})
    page.goto(Path(daisy.job(project)["report"]).as_uri())
    assert page.locator(".baselines tbody tr").count() == 2
    page.locator("[data-chart=flame]").scroll_into_view_if_needed()
    page.locator("[data-chart=flame] text", has_text="awk").first.wait_for()
    page.select_option(".tag-filter select[name=lib]", "<b>a")
    assert page.locator(".tag-filter output").inner_text() == "1 of 2 benchmarks"
    assert page.locator(".baselines tbody tr:visible").count() == 1
