"""What GitHub Actions and GitLab CI tell a job about its event and its pull request's labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import msgspec

from runner.addresses import is_web, split_remote
from runner.errors import InputError
from runner.forges.api import Api, ForgeError
from runner.results.record import Record
from runner.results.run import Commit, Event, EventKind
from runner.store.git import Git
from runner.store.mirror import HEADS


@dataclass(frozen=True)
class Ci:
    name: str
    kind: EventKind
    ref: str
    summary: Path | None
    before: str | None = None
    pull_request: int | None = None
    target: str | None = None
    target_sha: str | None = None
    """A commit of the target that has the merge base in its history, and is in the head's. It need not be the tip."""
    target_remote: str = "origin"
    """Where the target is: a URL, if the clone is of a fork."""
    labels: tuple[str, ...] = ()


class _Repository(Record):
    full_name: str = ""
    clone_url: str | None = None


class _End(Record):
    ref: str | None = None
    repo: _Repository | None = None


class Label(Record):
    name: str


class _Pull(Record):
    number: int | None = None
    head: _End | None = None
    base: _End | None = None
    labels: list[Label] = []


class _MergeGroup(Record):
    base_sha: str
    base_ref: str = ""


class _Payload(Record):
    before: str | None = None
    number: int | None = None
    pull_request: _Pull | None = None
    merge_group: _MergeGroup | None = None


def detect(env: Mapping[str, str], root: Path) -> Ci | None:
    """None also when `root` is not what the job checked out, since the event is then not about it."""
    if env.get("GITHUB_ACTIONS") == "true":
        return _github(env, root) if _is_within(root, env.get("GITHUB_WORKSPACE")) else None
    if env.get("GITLAB_CI") == "true":
        return _gitlab(env) if _is_within(root, env.get("CI_PROJECT_DIR")) else None
    return None


def _is_within(root: Path, workspace: str | None) -> bool:
    return root.is_relative_to(Path(workspace or root).resolve())


def _github(env: Mapping[str, str], root: Path) -> Ci:
    payload, event = _Payload(), env.get("GITHUB_EVENT_NAME", "")
    if path := env.get("GITHUB_EVENT_PATH"):
        try:
            payload = msgspec.json.decode(Path(path).read_bytes(), type=_Payload)
        except (OSError, msgspec.MsgspecError) as error:
            raise InputError(f"GITHUB_EVENT_PATH: {path} cannot be read ({error}). Give --ref and --base.") from None
    kinds: dict[str, EventKind] = {"push": "push", "merge_group": "push", "schedule": "schedule"}
    ci = Ci(
        name="GitHub Actions",
        kind=kinds.get(event, "manual"),
        ref=env.get("GITHUB_REF", ""),
        summary=Path(summary) if (summary := env.get("GITHUB_STEP_SUMMARY")) else None,
        before=_commit(payload.before),
    )
    if event.startswith("pull_request"):
        pull = payload.pull_request or _Pull()
        return replace(
            ci,
            kind="pull_request",
            pull_request=pull.number or payload.number,
            target=env.get("GITHUB_BASE_REF") or (pull.base.ref if pull.base else None),
            target_remote=_github_target_remote(pull, root),
            labels=tuple(label.name for label in pull.labels),
        )
    if ci.kind != "push":
        return ci
    entry = Event(kind="push", repository="", commit=Commit(sha=""), ref=ci.ref).merge_queue
    if entry:
        ci = replace(ci, target=entry.target, before=entry.base or ci.before)
    if group := payload.merge_group:
        ci = replace(ci, target=group.base_ref.removeprefix(HEADS) or ci.target, before=_commit(group.base_sha))
    return replace(ci, labels=github_labels(env, entry.pull_request if entry else None))


def _github_target_remote(pull: _Pull, root: Path) -> str:
    """The job checks out the target's repository, unless its workflow asks for the fork."""
    head, base = (end.repo if end else None for end in (pull.head, pull.base))
    if not (head and base and base.clone_url) or head == base:
        return "origin"
    cloned = split_remote(Git(root).maybe("remote", "get-url", "origin") or "")[1]
    return base.clone_url if cloned.lower() == head.full_name.lower() else "origin"


def _gitlab(env: Mapping[str, str]) -> Ci:
    number, tag = env.get("CI_MERGE_REQUEST_IID", ""), env.get("CI_COMMIT_TAG")
    kinds: dict[str, EventKind] = {"push": "push", "schedule": "schedule"}
    kind: EventKind = "pull_request" if number else kinds.get(env.get("CI_PIPELINE_SOURCE", "push"), "manual")
    ref = f"refs/tags/{tag}" if tag else HEADS + (env.get("CI_COMMIT_BRANCH") or env.get("CI_COMMIT_REF_NAME", ""))
    labels = tuple(filter(None, env.get("CI_MERGE_REQUEST_LABELS", "").split(",")))
    return Ci(
        name="GitLab CI",
        kind=kind,
        ref=f"refs/merge-requests/{number}/head" if number else ref,
        summary=Path(env.get("CI_PROJECT_DIR", ""), "daisy-summary.md"),  # It has no summary but an artifact.
        before=_commit(env.get("CI_COMMIT_BEFORE_SHA")),
        pull_request=int(number) if number.isdecimal() else None,
        target=env.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME"),
        target_sha=_commit(env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA")),
        target_remote=_gitlab_target_remote(env),
        labels=gitlab_labels(env) if kind == "push" else labels,
    )


def _gitlab_target_remote(env: Mapping[str, str]) -> str:
    """A fork's merge request usually runs in the fork."""
    project = env.get("CI_MERGE_REQUEST_PROJECT_URL")
    if not project or project == env.get("CI_PROJECT_URL"):
        return "origin"
    return f"{project.removesuffix('.git')}.git" if is_web(project) else project


def _commit(sha: str | None) -> str | None:
    """All zeros stands for none."""
    return sha if sha and sha.strip("0") and sha.isalnum() else None


class _Head(Record):
    sha: str


class _AskedPull(Record):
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
            pulls = [api.get(f"/pulls/{number}", _AskedPull)]
        else:
            found = api.pages(f"/commits/{quote(sha)}/pulls?per_page=100", _AskedPull)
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
