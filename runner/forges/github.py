"""GitHub and GitHub Enterprise Server."""

import functools
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from runner.config.credentials import from_environment
from runner.forges import webhooks
from runner.forges.api import Api, ForgeError, plain
from runner.forges.comments import Posted, User, keep_one
from runner.results.feedback import Comment, CommitStatus, PullRequest, has_accept_label
from runner.results.record import Record, Status
from runner.results.run import Repository

# A skipped workflow counts as a success, or a required check would wait for ever.
_STATES: dict[Status, str] = {
    "waiting": "pending",
    "queued": "pending",
    "running": "pending",
    "ok": "success",
    "skipped": "success",
    "failed": "failure",
    "timeout": "failure",
    "cancelled": "error",
}


class _Project(Record):
    id: int


class _End(Record):
    ref: str
    sha: str
    repo: _Project | None = None


class _Label(Record):
    name: str


class _Pull(Record):
    number: int
    head: _End
    base: _End
    draft: bool = False
    labels: list[_Label] | None = None


class GitHub:
    api_path = "/api/v3"
    requires_by_name, has_merge_queue = True, True
    _scheme, _write_gap = "Bearer", 1.0
    _open = "state=open&sort=created&direction=desc&per_page=100"

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._api = Api(repository.api_url or "", self._headers, write_gap=self._write_gap)
        self._project = f"/repos/{quote(repository.project or '')}"

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> webhooks.Delivery | None:
        return webhooks.from_github(headers, body, secret)

    def pull_requests(self) -> list[PullRequest]:
        return [
            PullRequest(
                number=pull.number,
                ref=f"refs/pull/{pull.number}/head",
                sha=pull.head.sha,
                target=pull.base.ref,
                source=None if self._is_fork(pull) else pull.head.ref,
                fork=self._is_fork(pull),
                draft=pull.draft,
                has_label=has_accept_label(label.name for label in pull.labels or []),
            )
            for pull in self._api.pages(f"{self._project}/pulls?{self._open}", _Pull)
        ]

    def pipelines(self, pulls: Iterable[PullRequest]) -> dict[int, str]:
        return {}

    def set_status(self, status: CommitStatus) -> None:
        document = {"state": _STATES[status.status], "context": plain(status.context, 255)}
        told = {"description": plain(status.summary, 140), "target_url": status.link}
        self._api.write("POST", f"{self._project}/statuses/{status.sha}", document | told)

    def keep_comment(self, comment: Comment) -> None:
        issues = f"{self._project}/issues"
        comments = f"{issues}/{comment.pull_request}/comments"

        def write(old: int | None, body: str) -> None:
            method, path = ("POST", comments) if old is None else ("PATCH", f"{issues}/comments/{old}")
            self._api.write(method, path, {"body": body})

        posted = self._api.pages(f"{comments}?per_page=100", Posted)
        keep_one(comment, self._repository.name, posted, self._is_ours, write)

    def _is_fork(self, pull: _Pull) -> bool:
        """Gitea also takes pull requests from anybody who can read, pushed with no branch; their ref is their own."""
        return pull.head.repo is None or pull.head.repo != pull.base.repo or pull.head.ref.startswith("refs/pull/")

    def _is_ours(self, author: User) -> bool:
        try:
            return author.id == self._account.id
        except ForgeError as error:
            if error.status != 403 or "integration" not in str(error):
                raise
            return author.type == "Bot"  # An app's token may not ask who it is.

    @functools.cached_property
    def _account(self) -> User:
        return self._api.get("/user", User)

    def _headers(self) -> dict[str, str]:
        variable = self._repository.token_env
        token = {"Authorization": f"{self._scheme} {from_environment(variable)}"} if variable else {}
        return {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"} | token
