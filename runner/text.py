"""Turning the bytes of a user's file into text."""

import json
from typing import Literal

NOT_TEXT = "is not UTF-8 or UTF-16 text"


def decode(content: bytes, errors: Literal["strict", "replace"] = "strict") -> str:
    """Return UTF-8 or UTF-16 as text, without its byte-order mark. Raises UnicodeDecodeError for anything else.

    JSON and YAML have the same rule for telling the Unicode encodings apart, and the standard library implements it.
    """
    encoding = json.detect_encoding(content)
    if encoding.startswith("utf-32") and errors == "strict":
        raise UnicodeDecodeError(encoding, content, 0, 1, NOT_TEXT)
    return content.decode(encoding, errors)
