"""The labels of a CI job's pull request, from its event or from a stand-in for the forge's API."""

import contextlib

import pytest

from runner.usecases.ci import detect
from tests.support.ci_jobs import github, merge_request
from tests.support.stand_in import TOKEN, RefusedError, StandIn

SHA, OTHER, ACCEPT = "a" * 40, "b" * 40, "daisy-accept"
QUEUED = f"refs/heads/gh-readonly-queue/releases/1/pr-5-{OTHER}"


class Replies(StandIn):
    def __init__(self):
        self.replies = {}
        super().__init__("github")

    def answer(self, method, path, headers, document):
        if headers.get("Authorization") != f"Bearer {TOKEN}" and headers.get("JOB-TOKEN") != TOKEN:
            raise RefusedError(401, "Bad credentials")
        if path not in self.replies:
            raise RefusedError(404, "Not Found")
        return self.replies[path]


@pytest.fixture
def api():
    with contextlib.closing(Replies()) as server:
        yield server


def on_github(tmp_path, api, event, payload, **more):
    given = {"API_URL": api.url, "TOKEN": TOKEN, "REPOSITORY": "team/models", "SHA": SHA} | more
    return detect(github(tmp_path, event, payload, **given), tmp_path / "clone")


def pull(**more):
    return {"head": {"sha": OTHER}, "state": "open", "labels": [{"name": ACCEPT}]} | more


def test_a_pull_requests_labels_are_in_its_event(tmp_path, api):
    payload = {"pull_request": {"number": 5, "labels": [{"name": "bug"}, {"name": ACCEPT}]}}
    assert on_github(tmp_path, api, "pull_request", payload).labels == ("bug", ACCEPT)
    assert on_github(tmp_path, api, "pull_request", {"number": 5}).labels == ()
    assert detect(merge_request(tmp_path, LABELS=f"bug,{ACCEPT}"), tmp_path / "clone").labels == ("bug", ACCEPT)
    assert detect(merge_request(tmp_path), tmp_path / "clone").labels == ()


@pytest.mark.parametrize(
    ("event", "payload"),
    [
        ("merge_group", {"merge_group": {"base_sha": OTHER, "base_ref": "refs/heads/releases/1"}}),
        ("push", {"before": "0" * 40}),
    ],
)
def test_a_merge_queues_entry_has_its_target_and_its_pull_requests_labels(tmp_path, api, event, payload):
    api.replies["/repos/team/models/pulls/5"] = pull()
    ci = on_github(tmp_path, api, event, payload, REF=QUEUED)
    assert (ci.kind, ci.target, ci.before, ci.labels) == ("push", "releases/1", OTHER, (ACCEPT,))
    for without in ({"TOKEN": ""}, {"TOKEN": "expired"}, {"REF": QUEUED.replace("pr-5", "pr-6")}):
        assert on_github(tmp_path, api, event, payload, **{"REF": QUEUED} | without).labels == ()


@pytest.mark.parametrize(
    ("found", "labels"),
    [
        (pull(head={"sha": SHA}), (ACCEPT,)),
        (pull(state="closed", merged_at="2025-01-01T00:00:00Z", merge_commit_sha=SHA), (ACCEPT,)),
        (pull(head={"sha": SHA}, state="closed"), ()),
        (pull(), ()),
    ],
    ids=["its head", "its merge", "turned down", "only contains it"],
)
def test_a_push_has_the_labels_of_the_pull_request_that_ends_in_it(tmp_path, api, found, labels):
    api.replies[f"/repos/team/models/commits/{SHA}/pulls"] = [found]
    ci = on_github(tmp_path, api, "push", {}, REF="refs/heads/main")
    assert (ci.target, ci.labels) == (None, labels)


@pytest.mark.parametrize(
    ("found", "token", "labels"),
    [
        ({"state": "merged", "squash_commit_sha": SHA}, TOKEN, (ACCEPT,)),
        ({"state": "merged", "squash_commit_sha": SHA}, "refused", ()),
        ({"state": "closed", "sha": SHA}, TOKEN, ()),
        ({"state": "opened", "sha": OTHER}, TOKEN, ()),
    ],
)
def test_a_push_on_gitlab_has_the_labels_of_its_merge_request(tmp_path, api, found, token, labels):
    api.replies[f"/projects/3/repository/commits/{SHA}/merge_requests"] = [found | {"labels": [ACCEPT]}]
    env = {"GITLAB_CI": "true", "CI_API_V4_URL": api.url, "CI_JOB_TOKEN": token, "CI_PROJECT_ID": "3"}
    assert detect(env | {"CI_COMMIT_SHA": SHA}, tmp_path).labels == labels
