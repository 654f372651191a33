"""The seam between watching and the services that host repositories."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from runner.results.record import Record, Status


class PullRequest(Record, kw_only=True):
    number: int
    ref: str
    sha: str
    target: str | None
    fork: bool


class History(Protocol):
    def on_a_branch(self, sha: str) -> bool: ...

    def is_merged(self, sha: str, branch: str) -> bool: ...


@dataclass(frozen=True)
class Fetched:
    """What git itself knows of a repository, just after a fetch."""

    refs: Mapping[str, str]
    default_branch: str | None
    history: History
    is_local: bool


class Forge(Protocol):
    def pull_requests(self, fetched: Fetched, seen: Mapping[str, str]) -> list[PullRequest]:
        """Those whose head is not what `seen` has for their ref."""

    def open_refs(self, fetched: Fetched) -> set[str]:
        """The refs of the pull requests that are open."""

    def read_webhook(self, headers: Mapping[str, str], body: bytes) -> str | None:
        """The id of a delivery that is authentic, and so a reason to fetch; None for any other."""

    def set_status(self, sha: str, context: str, status: Status, summary: str, link: str) -> None: ...

    def keep_comment(self, pull_request: int, markdown: str) -> None:
        """Write our one comment on a pull request, or edit it."""
