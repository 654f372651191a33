"""GitLab, hosted or not."""

import functools
from collections.abc import Mapping
from urllib.parse import quote

from runner.config.credentials import from_environment
from runner.forges import webhooks
from runner.forges.api import Api, ForgeError, plain
from runner.forges.comments import Posted, User, keep_one
from runner.results.feedback import Comment, CommitStatus, PullRequest
from runner.results.record import UNFINISHED, Record, Status
from runner.results.run import Repository

MOST_CHARACTERS = 255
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


class _MergeRequest(Record):
    iid: int
    source_branch: str
    target_branch: str
    target_project_id: int
    source_project_id: int | None = None
    sha: str | None = None
    draft: bool = False

    @property
    def is_fork(self) -> bool:
        return self.source_project_id != self.target_project_id


class GitLab:
    api_path = "/api/v4"

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._api = Api(repository.api_url or "", self._headers)
        self._project = f"/projects/{quote(repository.project or '', safe='')}"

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
            )
            for request in self._api.pages(f"{self._project}/merge_requests?state=opened&per_page=100", _MergeRequest)
        ]

    def set_status(self, status: CommitStatus) -> None:
        document = {
            "state": _STATES[status.status],
            "name": plain(status.context, MOST_CHARACTERS),
            "ref": status.ref,
            "description": plain(status.summary, MOST_CHARACTERS),
            "target_url": status.link if len(status.link or "") <= MOST_CHARACTERS else None,
        }
        try:
            self._api.write("POST", f"{self._project}/statuses/{status.sha}", document)
        except ForgeError as error:
            # It refuses to repeat "pending" or "running", or to go back; either way the check is still open.
            if not (status.status in UNFINISHED and "Cannot transition" in str(error)):
                raise

    def keep_comment(self, comment: Comment) -> None:
        notes = f"{self._project}/merge_requests/{comment.pull_request}/notes"

        def write(old: int | None, body: str) -> None:
            method, path = ("POST", notes) if old is None else ("PUT", f"{notes}/{old}")
            self._api.write(method, path, {"body": body})

        posted = self._api.pages(f"{notes}?sort=asc&per_page=100", Posted)
        keep_one(comment, self._repository.name, posted, lambda author: author.id == self._account.id, write)

    @functools.cached_property
    def _account(self) -> User:
        return self._api.get("/user", User)

    def _headers(self) -> dict[str, str]:
        variable = self._repository.token_env
        return {"PRIVATE-TOKEN": from_environment(variable)} if variable else {}
