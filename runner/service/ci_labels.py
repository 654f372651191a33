"""Asking a CI job's forge for the labels of a pull request, where the job's own event has none."""

from collections.abc import Mapping
from urllib.parse import quote

from runner.forges.api import Api, ForgeError
from runner.results.record import Record


class Label(Record):
    name: str


class _Head(Record):
    sha: str


class _Pull(Record):
    head: _Head
    state: str = "open"
    merged_at: str | None = None
    merge_commit_sha: str | None = None
    labels: list[Label] = []

    def ends_in(self, sha: str) -> bool:
        return sha in (self.head.sha, self.merge_commit_sha) and (self.state == "open" or self.merged_at is not None)


class _MergeRequest(Record):
    sha: str | None = None
    state: str = "opened"
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None
    labels: list[str] = []

    def ends_in(self, sha: str) -> bool:
        return sha in (self.sha, self.merge_commit_sha, self.squash_commit_sha) and self.state != "closed"


def github_labels(env: Mapping[str, str], number: int | None) -> tuple[str, ...]:
    """The labels of that pull request or, with None, of those whose head or merge is the job's commit."""
    root, token, sha = env.get("GITHUB_API_URL"), env.get("GITHUB_TOKEN"), env.get("GITHUB_SHA", "")
    if not (root and token):
        return ()
    headers = {"Accept": "application/vnd.github+json", "Authorization": f"Bearer {token}"}
    api = Api(f"{root}/repos/{quote(env.get('GITHUB_REPOSITORY', ''))}", lambda: headers)
    try:
        if number is not None:
            pulls = [api.get(f"/pulls/{number}", _Pull)]
        else:
            found = api.pages(f"/commits/{quote(sha)}/pulls?per_page=100", _Pull)
            pulls = [pull for pull in found if pull.ends_in(sha)]
    except ForgeError:
        return ()
    return tuple(label.name for pull in pulls for label in pull.labels)


def gitlab_labels(env: Mapping[str, str]) -> tuple[str, ...]:
    """The labels of the merge requests whose head or merge is the job's commit."""
    root, token, sha = env.get("CI_API_V4_URL"), env.get("CI_JOB_TOKEN"), env.get("CI_COMMIT_SHA", "")
    if not (root and token):
        return ()
    api = Api(f"{root}/projects/{quote(env.get('CI_PROJECT_ID', ''))}", lambda: {"JOB-TOKEN": token})
    try:
        found = list(api.pages(f"/repository/commits/{quote(sha)}/merge_requests?per_page=100", _MergeRequest))
    except ForgeError:
        return ()
    return tuple(label for request in found if request.ends_in(sha) for label in request.labels)
