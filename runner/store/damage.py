"""Reading stored records so that a damaged one is named, and harms no other."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

REBUILT_BY = '"daisy site build" makes it again from the results.'


def decoded(content: Any, kind: type[T]) -> T | None:
    """Decode JSON, or return None if `content` is no JSON of that type."""
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.MsgspecError, TypeError, UnicodeError):
        return None


def json_field(column: str, path: str) -> str:
    """Return SQL for a field of a column's JSON. It is NULL in a damaged row, where SQLite would end the query."""
    text = f"CAST({column} AS TEXT)"
    return f"(CASE WHEN json_valid({text}) THEN json_extract({text}, '$.{path}') END)"


class Damage:
    """Tells of each damaged record once, however often it is read."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._told: set[str] = set()

    def report(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._tell(text)
