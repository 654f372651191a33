"""What a forge tells us, and what we tell it."""

from runner.results.record import Record, Status


class PullRequest(Record, kw_only=True):
    number: int
    ref: str
    sha: str
    target: str | None
    source: str | None = None
    fork: bool
    draft: bool = False
    open: bool = True


class CommitStatus(Record, tag=True, kw_only=True):
    sha: str
    ref: str
    context: str
    status: Status
    summary: str
    link: str | None


class Comment(Record, tag=True, kw_only=True):
    pull_request: int
    markdown: str
    only_edit: bool
    """It is not worth a new comment, which notifies people."""


class Notice(Record, tag=True, kw_only=True):
    """For the chat webhook."""

    text: str


Message = CommitStatus | Comment | Notice
