import re

import pytest

from runner.config.home import Home
from runner.report import units
from runner.report.site import COMMITS_PER_LIST
from runner.report.terminal import plain
from runner.results.run import Commit, Event
from runner.service.site.build import publish
from runner.store.store import Store


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (units.seconds(0.011234), "11.2 ms"),
        (units.seconds(0.0009996), "1.00 ms"),
        (units.seconds(4.5e-5), "45.0 µs"),
        (units.seconds(1234), "1,230 s"),
        (units.seconds(None), "–"),
        (units.size(999), "999 B"),
        (units.size(4_952_238), "4.95 MB"),
        (units.span((0.00099, 0.00101)), "990 µs–1.01 ms"),
        (units.span((0.0012, 0.00135)), "1.20–1.35 ms"),
        (units.percent(0.0001), "<0.1%"),
    ],
)
def test_numbers_have_three_digits_and_a_unit(text, expected):
    assert text == expected


def test_a_terminal_gets_no_markup_or_escape_from_users():
    assert plain("[red]a\x1b[2J").plain == "[red]a?[2J"


def test_every_commit_of_a_long_history_can_be_reached(tmp_path):
    count = COMMITS_PER_LIST * 2 + 30
    with Store(Home(tmp_path / "home")) as store:
        events = [Event(kind="push", repository="r", commit=Commit(sha=f"{n:040}")) for n in range(count)]
        for event in events:
            store.runs.add(event, "w.yml", ["local"], "queued")
        publish(store)
    folder, name, reached = tmp_path / "home/site/repositories/r", "index.html", set()
    while name:
        text = (folder / name).read_text()
        reached.update(re.findall(r"commits/\d+\.html", text))
        name = "".join(re.findall(r'href="([^"]+)">Older', text))
    assert len(reached) == count
    assert all((folder / page).exists() for page in reached)
