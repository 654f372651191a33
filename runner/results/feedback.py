"""What a forge tells us, and what we tell it."""

from collections.abc import Iterable

from runner.results.record import Record, Status

ACCEPT_LABEL = "daisy-accept"


def has_accept_label(labels: Iterable[str]) -> bool:
    return any(label.casefold() == ACCEPT_LABEL for label in labels)


class PullRequest(Record, kw_only=True):
    number: int
    ref: str
    sha: str
    target: str | None
    source: str | None = None
    fork: bool
    draft: bool = False
    open: bool = True
    has_label: bool = False
    """It has the label that accepts its runs."""
    pipeline: str = ""
    """Where statuses belong to a pipeline: a text that changes when they must be posted again."""


class CommitStatus(Record, tag=True, kw_only=True):
    sha: str
    ref: str
    context: str
    status: Status
    summary: str
    link: str | None
    pull_request: int | None = None
    """The one whose run it tells of."""
    pipelines: dict[int, str] = {}
    """`PullRequest.pipeline` of the commit's open pull requests. A new pipeline makes this a new message."""


class Comment(Record, tag=True, kw_only=True):
    pull_request: int
    markdown: str
    only_edit: bool
    """It is not worth a new comment, which notifies people."""


class Notice(Record, tag=True, kw_only=True):
    """For the chat webhook."""

    text: str


Message = CommitStatus | Comment | Notice
