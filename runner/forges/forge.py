"""The seam between watching and the services that host repositories."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from runner.forges.webhooks import Delivery
from runner.results.feedback import Comment, CommitStatus, PullRequest


class Forge(Protocol):
    """Calls that need the network raise an `api.ForgeError`."""

    requires_by_name: bool
    """A branch's protection names the statuses that it needs. Otherwise every status can block a merge."""
    has_merge_queue: bool

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> Delivery | None:
        """None unless it is authentic. The headers' names are in lower case."""

    def pull_requests(self) -> list[PullRequest] | None:
        """Those that are open; None if there is no API to ask."""

    def pipelines(self, pulls: Iterable[PullRequest]) -> dict[int, str]:
        """Their `PullRequest.pipeline`, by number. Empty where a status belongs to its commit alone."""

    def set_status(self, status: CommitStatus) -> None: ...

    def keep_comment(self, comment: Comment) -> None:
        """Write our one comment on a pull request, or edit it."""
