"""Hashes of a model's weights, by which a retrained model is told from one whose graph was only rebuilt."""

import hashlib
from typing import Any

SMALL_CONSTANT = 64  # Elements. Larger constants are weights, and their values are never looked at.


def is_weight(dtype: str, elements: int) -> bool:
    """A single number is a part of the graph, like an attribute; so are shapes, axes and masks."""
    if dtype in ("bool", "int64", "string", "object"):
        return False
    return elements > (SMALL_CONSTANT if dtype == "int32" else 1)


def digest(values: Any) -> str:
    return hashlib.sha256(values).hexdigest()
