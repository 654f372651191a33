"""The seam between watching and the services that host repositories."""

from collections.abc import Mapping
from typing import Protocol

from runner.forges.webhooks import Delivery
from runner.results.feedback import Comment, CommitStatus, PullRequest


class Forge(Protocol):
    """Calls that need the network raise an `api.ForgeError`."""

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> Delivery | None:
        """None unless it is authentic. The headers' names are in lower case."""

    def pull_requests(self) -> list[PullRequest] | None:
        """Those that are open; None if there is no API to ask."""

    def set_status(self, status: CommitStatus) -> None: ...

    def keep_comment(self, comment: Comment) -> None:
        """Write our one comment on a pull request, or edit it."""
