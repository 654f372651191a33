"""GitLab, hosted or not."""

import functools
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from runner.config.credentials import from_environment
from runner.forges import webhooks
from runner.forges.api import Api, ForgeError, NotAllowedError, plain
from runner.forges.comments import Posted, User, keep_one
from runner.forges.gitlab_pipelines import Destination, MergeRequest, Pipelines
from runner.results.feedback import Comment, CommitStatus, PullRequest, has_accept_label
from runner.results.record import Status
from runner.results.run import Repository

MAX_CHARACTERS = 255
_STATES: dict[Status, str] = {
    "waiting": "pending",
    "queued": "pending",
    "running": "running",
    "ok": "success",
    "skipped": "success",
    "failed": "failed",
    "timeout": "failed",
    "cancelled": "canceled",
}
_PROTECTED = (
    "A status on a protected branch needs the right to merge into it. Give the token's user the Maintainer role, or "
    'add it to the branch\'s "Allowed to merge". The token needs the api scope.'
)
_IN_A_FORK = (
    "The merge request's pipeline belongs to a fork, where the token's user may not post. Choose \"Run pipeline\" on "
    "the merge request's Pipelines tab: that pipeline is this project's, and gets the status."
)


class GitLab:
    api_path = "/api/v4"
    requires_by_name, has_merge_queue = False, False

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._api = Api(repository.api_url or "", self._headers)
        self._project = f"/projects/{quote(repository.project or '', safe='')}"
        self._pipelines = Pipelines(self._api, self._project)

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> webhooks.Delivery | None:
        return webhooks.from_gitlab(headers, body, secret)

    def pull_requests(self) -> list[PullRequest]:
        return [
            PullRequest(
                number=request.iid,
                ref=f"refs/merge-requests/{request.iid}/head",
                sha=request.sha or "",
                target=request.target_branch,
                source=None if request.is_fork else request.source_branch,
                fork=request.is_fork,
                draft=request.draft,
                has_label=has_accept_label(request.labels),
            )
            for request in self._open()
        ]

    def pipelines(self, pulls: Iterable[PullRequest]) -> dict[int, str]:
        return self._pipelines.marks(pulls) if self._repository.token_env else {}

    def set_status(self, status: CommitStatus) -> None:
        """Forks come last, since they may refuse it."""
        for destination in sorted(self._destinations(status), key=lambda each: each.fork is not None):
            self._post(status, destination)

    def keep_comment(self, comment: Comment) -> None:
        notes = f"{self._project}/merge_requests/{comment.pull_request}/notes"

        def write(old: int | None, body: str) -> None:
            method, path = ("POST", notes) if old is None else ("PUT", f"{notes}/{old}")
            self._api.write(method, path, {"body": body})

        posted = self._api.pages(f"{notes}?sort=asc&per_page=100", Posted)
        keep_one(comment, self._repository.name, posted, lambda author: author.id == self._account.id, write)

    def _open(self, query: str = "") -> Iterable[MergeRequest]:
        return self._api.pages(f"{self._project}/merge_requests?state=opened&per_page=100{query}", MergeRequest)

    def _destinations(self, status: CommitStatus) -> list[Destination]:
        """The branch's merge requests are asked for now, since one may have been opened after the last poll."""
        if status.pull_request is None:
            same_name = self._open(f"&source_branch={quote(status.ref, safe='')}")
            own = [each.iid for each in same_name if each.source_branch == status.ref and not each.is_fork]
        else:
            own = [status.pull_request]
        found = {number: self._pipelines.destination(number, status.sha) for number in {*own, *status.pipelines}}
        on_the_branch = [] if any(found[number] for number in own) else [Destination(status.sha, status.ref)]
        return list(dict.fromkeys([*on_the_branch, *filter(None, found.values())]))

    def _post(self, status: CommitStatus, destination: Destination) -> None:
        state, summary = _STATES[status.status], status.summary
        if state == "success" and destination.hides:
            state, summary = "pending", f"Passed, and waiting for the project's pipeline {destination.hides} to pass."
        document = {
            "state": state,
            "name": plain(status.context, MAX_CHARACTERS),
            "ref": destination.ref,
            "pipeline_id": destination.pipeline,
            "description": plain(summary, MAX_CHARACTERS),
            "target_url": status.link if len(status.link or "") <= MAX_CHARACTERS else None,
        }
        project = self._project if destination.fork is None else f"/projects/{destination.fork}"
        try:
            self._api.write("POST", f"{project}/statuses/{destination.sha}", document)
        except ForgeError as error:
            if error.status == 403 or (error.status == 404 and destination.fork):
                remedy = _IN_A_FORK if destination.fork else _PROTECTED
                raise NotAllowedError(f"GitLab allows no status on {destination.ref}. {remedy}", error.status) from None
            # It refuses to repeat "pending" or "running", or to go back; either way the check is still open.
            if not (state in ("pending", "running") and "Cannot transition" in str(error)):
                raise

    @functools.cached_property
    def _account(self) -> User:
        return self._api.get("/user", User)

    def _headers(self) -> dict[str, str]:
        variable = self._repository.token_env
        return {"PRIVATE-TOKEN": from_environment(variable)} if variable else {}
