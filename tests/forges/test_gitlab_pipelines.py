"""On GitLab, a merge request's head pipeline decides. Our status must be in it, and must not stand in for it."""

import pytest

from runner.results.comparison import Gate
from runner.service.runs import admin
from tests.support.stand_in import FORK, PROJECT
from tests.support.watching import Watching, gated

pytestmark = pytest.mark.parametrize("forge", ["gitlab"], indirect=True)


@pytest.fixture
def w(daisy, project, forge):
    with Watching(daisy.home, project, forge) as watching:
        watching.start(on="pull_request")
        yield watching


def failing():
    return gated(Gate(name="size", value=2, unit="", max=1, tripped=True))


@pytest.mark.parametrize(
    "where",
    [{}, {"merged_as": "c" * 40}, {"project": FORK}, {"project": PROJECT}],
    ids=["own", "merged", "fork", "parent"],
)
@pytest.mark.parametrize(
    ("theirs", "ours", "check"),
    [("failed", gated, "failed"), ("success", failing, "failed"), ("success", gated, "success")],
)
def test_a_merge_needs_both_the_projects_pipeline_and_our_status(w, where, theirs, ours, check):
    w.propose(fork="project" in where)
    pipeline = w.forge.run_pipeline(1, theirs, **where)
    if "project" in where:
        admin.approve(w.store, 1)
    w.end("pull_request", ours())
    assert (w.forge.head_pipelines[1], w.forge.merge_check(1)) == (pipeline, check)


@pytest.mark.parametrize("fork", [False, True])
def test_with_no_pipeline_ours_decides_and_each_later_one_gets_the_status(w, fork):
    w.propose(fork=fork)
    assert w.forge.merge_check(1) == "pending"
    w.end("pull_request", failing())
    assert w.forge.merge_check(1) == "failed"
    for _ in range(2):
        pipeline = w.forge.run_pipeline(1, "success", project=FORK if fork else PROJECT)
        w.poll()
        assert (w.forge.head_pipelines[1], w.forge.merge_check(1)) == (pipeline, "failed")


def test_a_quiet_merge_request_costs_no_request(w):
    w.propose()
    w.forge.run_pipeline(1, "success")
    w.poll()
    w.forge.requests.clear()
    w.poll()
    assert [path.rpartition("/")[2] for _, path, _ in w.forge.requests] == ["merge_requests", "pipelines"]


@pytest.mark.parametrize("where", [{}, {"merged_as": "c" * 40}])
def test_the_pipeline_of_an_earlier_commit_does_not_get_a_later_ones_status(w, where):
    w.propose()
    earlier = w.forge.run_pipeline(1, "success", **where)
    w.end("pull_request", failing())
    w.propose()
    w.end("pull_request")
    assert {status["state"] for status in w.forge.statuses if status["pipeline"] == earlier["id"]} == {"failed"}


def test_a_push_does_not_hide_the_pipeline_of_a_merge_request_that_no_poll_has_seen(w):
    w.project.workflow(on="push", name="pushes")
    sha = w.project.push("topic")
    w.poll()
    w.forge.open_pull(1, sha)
    w.forge.run_pipeline(1, "failed")
    w.end("push")
    assert w.forge.merge_check(1) == "failed"


def test_an_external_pipeline_that_already_hides_the_projects_own_is_not_green_before_that(w):
    w.propose()
    external, own = w.forge.head_pipelines[1], w.forge.run_pipeline(1, "failed")
    w.forge.head_pipelines[1] = external
    w.end("pull_request")
    w.poll()
    assert w.forge.merge_check(1) == "pending"
    own["status"] = "success"
    w.poll()
    assert w.forge.merge_check(1) == "success"


@pytest.mark.parametrize(("forbidden", "remedy"), [("topic", "Maintainer role"), (FORK, '"Run pipeline"')])
def test_a_forbidden_status_is_not_tried_again_and_the_remedy_is_named(w, forbidden, remedy):
    w.forge.forbidden.add(forbidden)
    w.propose(fork=forbidden == FORK)
    [problem] = w.problems
    assert (remedy in problem, w.store.outbox.waiting()) == (True, {})
    w.forge.run_pipeline(1, "success")
    w.poll()
    assert w.forge.merge_check(1) == "pending"
