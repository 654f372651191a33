"""Our one comment among the others."""

from collections.abc import Callable, Iterable

from runner.results.feedback import Comment
from runner.results.record import Record


class User(Record):
    id: int
    type: str = "User"


class Posted(Record):
    id: int
    body: str | None = None
    user: User | None = None
    author: User | None = None


def keep_one(
    comment: Comment,
    repository: str,
    posted: Iterable[Posted],
    is_ours: Callable[[User], bool],
    write: Callable[[int | None, str], None],
) -> None:
    """It is known by a hidden mark and by its author, since anybody can quote the mark. `write` gets its id, if any."""
    mark = f"<!-- daisy-runner: {repository.replace('--', '-~')} -->"
    body = f"{comment.markdown}\n\n{mark}"
    for other in posted:
        text, author = (other.body or "").strip(), other.user or other.author
        if text.endswith(f"\n{mark}") and author and is_ours(author):
            if text != body:
                write(other.id, body)
            return
    if not comment.only_edit:
        write(None, body)
