import json
import time

import pytest

from runner.forges.api import ForgeError, RateLimitedError
from runner.forges.registry import forge_of, locate
from runner.results.feedback import Comment, CommitStatus
from runner.results.run import Repository
from tests.support import needs
from tests.support.stand_in import US

SHA = "a" * 40


@pytest.fixture
def api(forge):
    given = Repository(name="p", url="/team/models.git", api_url=forge.api_url, token_env="FORGE_TOKEN")
    return forge_of(locate(given, forge.kind))


@pytest.mark.parametrize(
    ("url", "kind", "api_url", "project"),
    [
        ("https://github.com/a/b.git", None, "https://api.github.com", "a/b"),
        ("git@github.com:a/b.git", None, "https://api.github.com", "a/b"),
        ("https://git.example.com/a/b", "github", "https://git.example.com/api/v3", "a/b"),
        ("ssh://git@git.example.com:2222/a/sub/b.git", "gitlab", "https://git.example.com/api/v4", "a/sub/b"),
        ("https://example.com/gitea/a/b.git", "Forgejo", "https://example.com/gitea/api/v1", "a/b"),
    ],
)
def test_the_api_is_found_from_the_url(url, kind, api_url, project):
    found = locate(Repository(name="p", url=url, token_env="T"), kind)
    assert (found.api_url, found.project) == (api_url, project)


def test_every_page_of_pull_requests_is_read_and_asking_again_is_free(forge, api):
    for number in range(1, 231):
        forge.open_pull(number, SHA, fork=number == 230)
    first = api.pull_requests()
    assert ([pull.number for pull in first if pull.fork], len(first)) == ([230], 230)
    assert api.pull_requests() == first
    assert [status for *_, status in forge.requests] == [200] * 3 + [304] * 3


def test_pull_requests_in_the_public_payloads_are_understood(forge, api):
    if forge.kind == "github":
        given = json.loads(needs.shared("payloads/github-pull_request-opened.json").read_text())["pull_request"]
        expected = given["number"], given["base"]["ref"], given["head"]["repo"]["id"] != given["base"]["repo"]["id"]
    else:
        given = json.loads(needs.shared("payloads/gitlab-merge_request-open.json").read_text())["object_attributes"]
        expected = given["iid"], given["target_branch"], given["source_project_id"] != given["target_project_id"]
        given["labels"] = [label["title"] for label in given["labels"]]  # The API gives only their names.
    forge.pulls[1] = given
    assert [(pull.number, pull.target, pull.fork) for pull in api.pull_requests()] == [expected]


def test_a_status_fits_whatever_it_says_and_may_be_repeated(forge, api):
    for status in ("queued", "queued", "failed"):
        summary, link = "🐌 slow\n" * 100, "https://example.com/" + "x" * 300
        api.set_status(CommitStatus(sha=SHA, ref="main", context="daisy/🐌", status=status, summary=summary, link=link))
    assert forge.states(SHA)[-2:] == ["pending", "failure" if forge.kind == "github" else "failed"]


def test_our_comment_is_found_on_any_page_and_a_copy_of_it_is_left_alone(forge, api):
    api.keep_comment(Comment(pull_request=1, markdown="running", only_edit=True))
    assert forge.comments == []
    api.keep_comment(Comment(pull_request=1, markdown="first", only_edit=False))
    ours = forge.comments.pop()["body"]
    for author in [1] * 120 + [US]:
        forge.add_comment(ours, author)
    api.keep_comment(Comment(pull_request=1, markdown="second", only_edit=False))
    assert [comment["body"].split()[0] for comment in forge.comments] == ["first"] * 120 + ["second"]


def test_a_rate_limit_is_told_from_a_wrong_token(forge, api, monkeypatch):
    forge.limited_until = time.time() + 500
    with pytest.raises(RateLimitedError) as limited:
        api.pull_requests()
    assert 0 <= limited.value.until - forge.limited_until < 30
    forge.limited_until = 0
    monkeypatch.setenv("FORGE_TOKEN", "wrong")
    with pytest.raises(ForgeError, match=r"401.*Check the token"):
        api.pull_requests()
