"""A remote with no API: all that is known of its pull requests is their refs."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from runner.forges import webhooks
from runner.results.feedback import Comment, CommitStatus, PullRequest

_PULL_REF = re.compile(r"refs/(?:pull|merge-requests)/([0-9]{1,9})/head")


class PlainGit:
    requires_by_name, has_merge_queue = True, False

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> webhooks.Delivery | None:
        """Whichever forge hosts it may send them."""
        readers = (webhooks.from_github, webhooks.from_gitea, webhooks.from_gitlab)
        return next(filter(None, (read(headers, body, secret) for read in readers)), None)

    def pull_requests(self) -> None:
        return None

    def pipelines(self, pulls: Iterable[PullRequest]) -> dict[int, str]:
        return {}

    def set_status(self, status: CommitStatus) -> None:
        """Plain git has nowhere to show one."""

    def keep_comment(self, comment: Comment) -> None:
        """Plain git has nowhere to show one."""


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

    def moved_pull_requests(self, seen: Mapping[str, str]) -> list[PullRequest]:
        """A ref tells neither target nor author: the default branch is assumed, and a fork unless shown otherwise."""
        return [
            PullRequest(
                number=int(match[1]),
                ref=ref,
                sha=sha,
                target=self.default_branch,
                fork=not self.is_local and not self.history.on_a_branch(sha),
            )
            for ref, sha in self.refs.items()
            if seen.get(ref) != sha and (match := _PULL_REF.fullmatch(ref))
        ]

    def open_refs(self) -> set[str]:
        """Forges keep the ref of a closed pull request, so only one at the tip of an unmerged branch counts."""
        tips = {sha for ref, sha in self.refs.items() if ref.startswith("refs/heads/")}
        return {
            ref
            for ref, sha in self.refs.items()
            if _PULL_REF.fullmatch(ref) and sha in tips and not self.history.is_merged(sha, self.default_branch or "")
        }
