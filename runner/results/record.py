"""What all records share."""

from typing import Literal

import msgspec

FORMAT = 1
"""Of the documents that commands print."""
STORED_FORMAT = 2
"""Of the database and the result files."""

Status = Literal["waiting", "queued", "running", "ok", "failed", "timeout", "cancelled", "skipped"]
UNFINISHED: tuple[Status, ...] = ("running", "queued", "waiting")
WORST_FIRST: tuple[Status, ...] = (*UNFINISHED, "failed", "timeout", "cancelled", "ok", "skipped")


ErrorKind = Literal["interrupted", "terminated", "not_installed"]
"""Ctrl-C; a signal from the system; or a partition that lacks the runtime."""
STOPPED: tuple[ErrorKind, ...] = ("interrupted", "terminated")


class Record(msgspec.Struct):
    """Base of the records. Figures are in SI units; what was not measured is None, never zero."""


def overall(statuses: list[Status]) -> Status:
    """The status of a whole, from those of its parts."""
    return min(statuses, key=WORST_FIRST.index, default="skipped")


def to_json(document: object) -> bytes:
    return msgspec.json.encode(document)
