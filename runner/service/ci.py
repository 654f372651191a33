"""What GitHub Actions and GitLab CI tell a job about its event."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from runner.errors import InputError
from runner.results.record import Record
from runner.results.run import EventKind
from runner.store.mirror import HEADS


@dataclass(frozen=True)
class Ci:
    name: str
    kind: EventKind
    ref: str
    workspace: str | None
    summary: Path | None
    before: str | None = None
    pull_request: int | None = None
    target: str | None = None
    target_sha: str | None = None
    """A commit of the target that has the merge base in its history. The clone's remote may be a fork without it."""
    labels: tuple[str, ...] = ()


class _End(Record):
    ref: str | None = None


class _Pull(Record):
    number: int | None = None
    base: _End | None = None


class _MergeGroup(Record):
    base_sha: str


class _Payload(Record):
    before: str | None = None
    number: int | None = None
    pull_request: _Pull | None = None
    merge_group: _MergeGroup | None = None


def detect(env: Mapping[str, str], root: Path) -> Ci | None:
    """None also when `root` is not what the job checked out, since the event is then not about it."""
    found = None
    if env.get("GITHUB_ACTIONS") == "true":
        found = _github(env)
    elif env.get("GITLAB_CI") == "true":
        found = _gitlab(env)
    return found if found and root.is_relative_to(Path(found.workspace or root).resolve()) else None


def _github(env: Mapping[str, str]) -> Ci:
    payload, event = _Payload(), env.get("GITHUB_EVENT_NAME", "")
    if path := env.get("GITHUB_EVENT_PATH"):
        try:
            payload = msgspec.json.decode(Path(path).read_bytes(), type=_Payload)
        except (OSError, msgspec.MsgspecError) as error:
            raise InputError(f"GITHUB_EVENT_PATH: {path} cannot be read ({error}). Give --ref and --base.") from None
    pull = payload.pull_request or _Pull()
    kinds: dict[str, EventKind] = {"push": "push", "merge_group": "push", "schedule": "schedule"}
    is_pull = event.startswith("pull_request")
    return Ci(
        name="GitHub Actions",
        kind="pull_request" if is_pull else kinds.get(event, "manual"),
        ref=env.get("GITHUB_REF", ""),
        workspace=env.get("GITHUB_WORKSPACE"),
        summary=Path(summary) if (summary := env.get("GITHUB_STEP_SUMMARY")) else None,
        before=_commit(payload.merge_group.base_sha if payload.merge_group else payload.before),
        pull_request=(pull.number or payload.number) if is_pull else None,
        target=(env.get("GITHUB_BASE_REF") or (pull.base.ref if pull.base else None)) if is_pull else None,
    )


def _gitlab(env: Mapping[str, str]) -> Ci:
    number, tag = env.get("CI_MERGE_REQUEST_IID", ""), env.get("CI_COMMIT_TAG")
    kinds: dict[str, EventKind] = {"push": "push", "schedule": "schedule"}
    ref = f"refs/tags/{tag}" if tag else HEADS + (env.get("CI_COMMIT_BRANCH") or env.get("CI_COMMIT_REF_NAME", ""))
    return Ci(
        name="GitLab CI",
        kind="pull_request" if number else kinds.get(env.get("CI_PIPELINE_SOURCE", "push"), "manual"),
        ref=f"refs/merge-requests/{number}/head" if number else ref,
        workspace=env.get("CI_PROJECT_DIR"),
        summary=Path(env.get("CI_PROJECT_DIR", ""), "daisy-summary.md"),  # It has no summary but an artifact.
        before=_commit(env.get("CI_COMMIT_BEFORE_SHA")),
        pull_request=int(number) if number.isdecimal() else None,
        target=env.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME"),
        target_sha=_commit(env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA")),
    )


def _commit(sha: str | None) -> str | None:
    """All zeros stands for none."""
    return sha if sha and sha.strip("0") and sha.isalnum() else None
