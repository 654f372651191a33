"""A remote with no API: all that is known of its pull requests is their refs."""

import re
from collections.abc import Mapping

from runner.forges.forge import Fetched, PullRequest
from runner.results.record import Status

_PULL_REF = re.compile(r"refs/(?:pull|merge-requests)/([0-9]{1,9})/head")


class PlainGit:
    def pull_requests(self, fetched: Fetched, seen: Mapping[str, str]) -> list[PullRequest]:
        """A ref tells neither target nor author: the default branch is assumed, and a fork unless shown otherwise."""
        return [
            PullRequest(
                number=int(match[1]),
                ref=ref,
                sha=sha,
                target=fetched.default_branch,
                fork=not fetched.is_local and not fetched.history.on_a_branch(sha),
            )
            for ref, sha in fetched.refs.items()
            if seen.get(ref) != sha and (match := _PULL_REF.fullmatch(ref))
        ]

    def open_refs(self, fetched: Fetched) -> set[str]:
        """Forges keep the ref of a closed pull request, so only one at the tip of an unmerged branch counts."""
        tips = {sha for ref, sha in fetched.refs.items() if ref.startswith("refs/heads/")}
        return {
            ref
            for ref, sha in fetched.refs.items()
            if _PULL_REF.fullmatch(ref)
            and sha in tips
            and not fetched.history.is_merged(sha, fetched.default_branch or "")
        }

    def read_webhook(self, headers: Mapping[str, str], body: bytes) -> str | None:
        """Plain git sends none, so none is authentic."""
        return None

    def set_status(self, sha: str, context: str, status: Status, summary: str, link: str) -> None:
        """Plain git has nowhere to show one."""

    def keep_comment(self, pull_request: int, markdown: str) -> None:
        """Plain git has nowhere to show one."""
