"""Finding the GitLab pipeline that a merge request's status belongs in.

A status that matches no pipeline makes a new, external one. That can become the merge request's head pipeline, which
alone decides whether it may be merged, and so hide the project's own.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from runner.forges.api import Api, ForgeError
from runner.results.feedback import PullRequest
from runner.results.record import Record

T = TypeVar("T")


class Pipeline(Record):
    id: int
    sha: str
    ref: str
    project_id: int | None = None
    source: str | None = None
    status: str = ""


class MergeRequest(Record):
    iid: int
    source_branch: str
    target_branch: str
    target_project_id: int
    source_project_id: int | None = None
    sha: str | None = None
    draft: bool = False
    labels: list[str] = []
    head_pipeline: Pipeline | None = None
    """Lists leave it out."""

    @property
    def is_fork(self) -> bool:
        return self.source_project_id != self.target_project_id


class _Commit(Record):
    parent_ids: list[str]


@dataclass(frozen=True)
class Destination:
    """Where a status is posted."""

    sha: str
    ref: str
    fork: int | None = None
    """The project, if it is not the watched one."""
    pipeline: int | None = None
    is_external: bool = True
    hides: int | None = None
    """A pipeline of the project's own that has not passed, and that this external one stands in front of."""


class Pipelines:
    def __init__(self, api: Api, project: str) -> None:
        self._api, self._project = api, project
        self._known: dict[int, tuple[object, str]] = {}
        self._parents = functools.lru_cache(maxsize=1000)(self._ask_for_parents)

    def destination(self, number: int, sha: str) -> Destination | None:
        """For a status of that commit of a merge request. None if the merge request or its fork was deleted."""
        path = f"{self._project}/merge_requests/{number}"
        request = self._find(path, MergeRequest)
        if request is None or request.source_project_id is None:
            return None
        chosen, own = request.head_pipeline, None
        if chosen and not self._tests(chosen, sha):
            chosen = None
        if chosen is None or chosen.source == "external":
            listed = self._find(f"{path}/pipelines?per_page=20", list[Pipeline]) or []
            own = next((each for each in listed if each.source != "external" and self._tests(each, sha)), None)
        if (chosen := chosen or own) is None:
            return Destination(sha, request.source_branch, request.source_project_id if request.is_fork else None)
        owner = chosen.project_id or request.source_project_id
        return Destination(
            chosen.sha,
            chosen.ref,
            fork=None if owner == request.target_project_id else owner,
            pipeline=chosen.id,
            is_external=chosen.source == "external",
            hides=own.id if own and own is not chosen and own.status not in ("success", "skipped") else None,
        )

    def marks(self, pulls: Iterable[PullRequest]) -> dict[int, str]:
        """For each merge request, a text that changes when its statuses must be posted again.

        One request tells which of the project's pipelines changed, so that quiet merge requests cost none.
        """
        if not (pulls := list(pulls)):
            return {}
        recent = self._find(f"{self._project}/pipelines?order_by=updated_at&per_page=100", list[Pipeline])
        known = {}
        for pull in pulls:
            refs = (pull.source, pull.ref, f"{pull.ref.removesuffix('head')}merge")
            state = pull.sha, [each for each in recent or [] if each.ref in refs]
            old = self._known.get(pull.number)
            is_quiet = old and old[0] == state and recent is not None and not pull.fork
            known[pull.number] = old if old and is_quiet else (state, self._mark(pull))
        self._known = known
        return {number: mark for number, (_, mark) in known.items()}

    def _mark(self, pull: PullRequest) -> str:
        """An external pipeline is no news: our own status made it."""
        found = self.destination(pull.number, pull.sha)
        if found and found.hides:
            return f"before {found.hides}"
        return "" if found is None or found.is_external else str(found.pipeline)

    def _tests(self, pipeline: Pipeline, sha: str) -> bool:
        """A pipeline for merged results runs on a merge of the commit with the target."""
        on_a_merge = pipeline.ref.startswith("refs/merge-requests/") and not pipeline.ref.endswith("/head")
        return pipeline.sha == sha or (on_a_merge and sha in self._parents(pipeline.project_id, pipeline.sha))

    def _ask_for_parents(self, project: int | None, sha: str) -> list[str]:
        commit = self._find(f"{f'/projects/{project}' if project else self._project}/repository/commits/{sha}", _Commit)
        return commit.parent_ids if commit else []

    def _find(self, path: str, result: type[T]) -> T | None:
        """None if it is gone, or is hidden from this token."""
        try:
            return self._api.get(path, result)
        except ForgeError as error:
            if error.status not in (403, 404):
                raise
            return None
