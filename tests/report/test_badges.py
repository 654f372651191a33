"""What a badge and a history say of a branch's tip, also after a benchmark was renamed."""

import re

import pytest
from msgspec.structs import replace

from runner.config.settings import Retention, Settings
from runner.results.benchmark import Benchmark, FormerName
from runner.results.comparison import Acceptance, Comparison, Gate, OtherBase
from runner.results.run import Base, Commit
from runner.service.runs.gc import collect
from tests.support.ledger import BENCH, Ledger, timed

RED, GREY, AMBER, BLUE = "#b8261e", "#6b7585", "#8a5a00", "#1d5bc4"
ACCEPTED = Acceptance(reason="intended", by="me", time=0, run=2)
OTHER = ".daisy/other.yml"


@pytest.fixture
def ledger(daisy, project):
    with Ledger(daisy.home, project) as made:
        yield made


def untimed(status, **fields):
    return Benchmark(name="b", kind="model", status=status, **fields)


def gate(name, kind="limit", **fields):
    return Gate(name=name, kind=kind, **{"value": 2, "unit": "", "tripped": True} | fields)


def changed(ratio, **fields):
    verdict, interval = "slower" if ratio > 1.02 else "unchanged", (ratio - 0.01, ratio + 0.01)
    return Comparison(verdict=verdict, ratio=ratio, interval=interval, threshold=0.02, standard_error=0.003, **fields)


def answer(page):
    """Its colour's class, and its text."""
    return re.search(r'class="answers card">\s*<li class="(\w+)">(.*?)</ul>', page, re.DOTALL).groups()


def commits(page):
    return re.findall(r'<tr><td><a href="../commits/(\w+)', page)[::-1]


def listed(ledger):
    return re.findall(r'history/[^"]+">([^<]+)', ledger.page("repositories/p/index.html"))


REMOVED = gate("no longer measured", "measured", value=None)
NO_TIME = {
    "benchmark": ({"benchmarks": [untimed("failed", error="Exit status 1.")]}, "failed", RED),
    "its timeout": ({"benchmarks": [untimed("timeout")]}, "timed out", RED),
    "build": ({"benchmarks": [untimed("skipped")], "status": "failed", "error": "The build failed."}, "failed", RED),
    "job's timeout": ({"benchmarks": [untimed("skipped")], "status": "timeout"}, "timed out", RED),
    "cancelled": ({"benchmarks": [], "status": "cancelled"}, "cancelled", GREY),
    "removed": ({"benchmarks": [untimed("skipped", gates=[REMOVED])]}, "no longer measured", RED),
    "accepted": (
        {"benchmarks": [untimed("skipped", gates=[replace(REMOVED, accepted=ACCEPTED)])]},
        "no longer measured",
        GREY,
    ),
    "absent": ({"benchmarks": [timed(name="c"), replace(untimed("failed"), name="d")]}, "no longer measured", GREY),
}


@pytest.mark.parametrize(("result", "words", "colour"), NO_TIME.values(), ids=NO_TIME)
def test_a_tip_without_a_time_is_told_until_one_has_it_again(ledger, result, words, colour):
    ledger.push("good")
    ledger.push("bad", **result)
    kind, text = answer(ledger.history())
    assert (ledger.badge(), words in text, kind in ("failed", "timeout")) == ((words, colour), True, colour == RED)
    ledger.push("good again", benchmarks=[timed(0.02)])
    assert (ledger.badge(), answer(ledger.history())[0]) == (("20.0 ms", BLUE), "skipped")


def test_an_invalid_or_deleted_workflow_is_told_and_other_workflows_are_not_blamed(ledger):
    ledger.project.workflow(name="other")
    ledger.push("good")
    ledger.project.write(BENCH, "steps: [")
    ledger.push("invalid", by_workflow={BENCH: {"benchmarks": [], "status": "failed", "error": "not valid YAML"}})
    for _ in range(2):
        assert (ledger.badge(), ledger.badge(workflow=OTHER)) == (("invalid workflow", RED), ("10.0 ms", BLUE))
        ledger.rebuild_from_results()
    (ledger.project.path / BENCH).unlink()
    ledger.push("deleted")
    assert (ledger.badge(), ledger.badge(workflow=OTHER)) == (("no longer measured", GREY), ("10.0 ms", BLUE))


GATES = {
    "outside its limit on memory": gate("memory"),
    "slower than the base": gate("slowdown"),
    "worse than the base in energy": gate("worse energy", metric="energy"),
    "NaN or Inf": gate("NaN or Inf", "finite"),
    "changed outputs": gate("changed outputs", "base_outputs"),
    "wrong outputs": gate("wrong outputs", "agreement"),
    "lower accuracy": gate("lower accuracy", "score"),
    "too noisy to check its time": gate("slowdown", doubt="noisy"),
    "no base to compare its time with": gate("slowdown", doubt="uncompared", value=None),
    "its accuracy could not be measured": gate("lower accuracy", "score", doubt="unmeasured", value=None),
    "memory could not be measured": gate("memory", value=None),
}


def test_each_gate_is_told_in_its_own_words_and_an_accepted_one_is_no_failure(ledger):
    for words, tripped in GATES.items():
        ledger.push("over", benchmarks=[timed(gates=[tripped])])
        assert ledger.badge() == (f"10.0 ms, {words}", RED)
        assert (answer(ledger.history())[0], f"<td>{words}<" in ledger.history()) == ("failed", True)
        assert f"b: {words}<" in ledger.page("index.html")
    accepted = [gate("slowdown", accepted=ACCEPTED), gate("size", tripped=False)]
    ledger.push("accepted", benchmarks=[timed(gates=accepted, comparison=changed(1.2))], base=base_at(1))
    assert (ledger.badge(), ledger.status()) == (("10.0 ms, 20.0% slower, accepted", AMBER), "ok")
    assert (answer(ledger.history())[0], "slower than the base (accepted)" in ledger.history()) == ("skipped", True)


def base_at(depth):
    return Base(commit=Commit(sha="0" * 40, depth=depth), chosen_as="previous tip")


def test_only_a_new_result_of_the_tip_changes_its_badge(ledger):
    ledger.project.workflow(on="{push: {paths: [code]}}")
    ledger.push("good")
    ledger.project.write("code", "1")
    over = ledger.push("over", benchmarks=[timed(gates=[gate("memory")])])
    ledger.record(over, purpose="backfill")
    ledger.record(over, kind="schedule")
    ledger.record(over)
    ledger.retry(1)
    ledger.project.write("notes", "1")
    ledger.push("skipped")
    ledger.project.write("code", "2")
    ledger.push("queued", pending=True)
    assert (ledger.badge()[1], "<td>outside its limit on memory<" in ledger.history()) == (RED, True)
    ledger.poll()
    assert ledger.badge() == ("10.0 ms", BLUE)


def test_a_badge_goes_back_with_its_branch(ledger):
    kept = ledger.push("kept")
    ledger.push("dropped", benchmarks=[timed(0.02, gates=[gate("memory")])])
    ledger.force(kept)
    for _ in range(2):
        assert ledger.badge() == ("10.0 ms", BLUE)
        ledger.rebuild_from_results()


def test_a_backfill_alone_gives_the_badge_of_its_newest_commit(ledger):
    old, new, broken = (ledger.project.commit() for _ in range(3))
    ledger.record(new, purpose="backfill", result={"benchmarks": [timed(0.02)]})
    ledger.record(old, purpose="backfill")
    assert ledger.badge() == ("20.0 ms", BLUE)
    ledger.record(broken, purpose="backfill", result={"benchmarks": [untimed("failed")]})
    assert (ledger.badge(), ledger.status()) == (("failed", RED), "failed")


def renamed(name, was, workflow=BENCH, seconds=0.01, **fields):
    return timed(seconds, name=name, formerly=FormerName(workflow, was), **fields)


def test_a_renamed_benchmark_keeps_its_history_and_its_old_addresses(ledger, serve):
    shas = [ledger.project.commit(), ledger.push("as b")]
    shas += [ledger.push("renamed", benchmarks=[renamed("c", "b")])]
    ledger.project.workflow(name="other")
    (ledger.project.path / BENCH).unlink()
    shas += [ledger.push("moved", benchmarks=[renamed("c/x", "c")])]
    shas += [ledger.push("over", benchmarks=[timed(0.02, name="c/x", gates=[gate("memory")])])]
    ledger.record(shas[0], purpose="backfill")
    truth = ("20.0 ms, outside its limit on memory", RED)
    for _ in range(2):
        assert commits(ledger.history("c/x", OTHER)) == commits(ledger.history("b")) == shas
        assert [ledger.badge("c/x", OTHER), ledger.badge("c"), ledger.badge("b")] == [truth] * 3
        assert listed(ledger) == ["c/x"]
        ledger.rebuild_from_results()
    assert truth[0] in serve().http.get("/badges/p/b.svg").text


def test_an_old_address_outlasts_the_points_of_its_name(ledger, serve):
    ledger.push("as b")
    ledger.push("renamed", benchmarks=[renamed("c", "b")])
    ledger.push("again", benchmarks=[renamed("d", "c", seconds=0.02)])
    settings = Settings(retention=Retention(days=0, history_days=0))
    assert collect(ledger.store, settings, None, dry_run=False).runs == [1, 2]
    assert (ledger.badge("b"), listed(ledger)) == (("20.0 ms", BLUE), ["d"])
    assert "20.0 ms" in serve().http.get("/badges/p/b.svg").text


def test_a_rename_holds_although_its_own_commit_failed(ledger):
    first = ledger.push("as b")
    ledger.push("renamed", benchmarks=[replace(untimed("failed", formerly=FormerName(BENCH, "b")), name="c")])
    assert ledger.badge("b") == ledger.badge("c") == ("failed", RED)
    last = ledger.push("mended", benchmarks=[timed(name="c")])
    assert commits(ledger.history("c")) == [first, last]


def test_a_name_can_be_taken_back_used_again_or_restored_by_a_force_push(ledger):
    shas = [ledger.push("as b"), ledger.push("to c", benchmarks=[renamed("c", "b")])]
    shas += [ledger.push("back", benchmarks=[renamed("b", "c", seconds=0.03)])]
    assert (commits(ledger.history("b")), listed(ledger), ledger.badge("c")[0]) == (shas, ["b"], "30.0 ms")
    ledger.force(shas[0])
    assert (commits(ledger.history("b")), "b" in listed(ledger), ledger.badge("b")[0]) == (shas[:1], True, "10.0 ms")
    later = [ledger.push("to d", benchmarks=[renamed("d", "b")])]
    later += [ledger.push("another b", benchmarks=[timed(name="d"), timed(0.5)])]
    assert (commits(ledger.history("d")), ledger.badge("d")[0]) == ([shas[0], *later], "10.0 ms")
    assert (ledger.badge("b")[0], {"b", "d"} <= set(listed(ledger))) == ("500 ms", True)


def test_creep_is_followed_across_a_rename(ledger):
    for at in range(1, 9):
        result = (renamed("c", "b") if at == 8 else timed(), changed(1.01))
        ledger.push("creeps", benchmarks=[replace(result[0], comparison=result[1])], base=base_at(at - 1))
    assert ledger.store.results.of(ledger.store.runs.get(8)).jobs[0].benchmarks[0].creep.commits == 7


def test_a_point_is_paired_with_the_base_that_its_benchmark_really_had(ledger):
    first = ledger.push("first")
    ledger.push("slower", benchmarks=[timed(0.012, comparison=changed(1.2))], base=base_at(1))
    again = changed(1.2, other_base=OtherBase(sha=first, depth=1, why="broken"))
    ledger.push("the same", benchmarks=[timed(0.012, comparison=again)], base=base_at(2))
    assert "1 step in the 3 commits" in answer(ledger.history())[1]


def test_a_branch_of_the_merge_queue_has_no_history(ledger):
    ledger.push("first")
    ledger.record("HEAD", kind="push", ref=f"refs/heads/gh-readonly-queue/main/pr-7-{'a' * 40}")
    ledger.record("HEAD", kind="push", ref="refs/heads/feature")
    assert sorted(series.branch for series in ledger.store.history.series("p")) == ["feature", "main"]
