"""Thresholds, bounds and shapes as people type them. A bare number that can be read in two ways is refused."""

import re

from runner.documents.quantities import is_bare, read_quantity
from runner.errors import InputError

_MIN_BARE_BYTES = 10_000
"""The smallest bare number that is read as bytes. A smaller one is more likely to be meant as kB or MB."""
_READINGS = {"s": ("ms", "s"), "J": ("mJ", "J"), "B": ("MB", "B"), "B/s": ("GB/s", "B/s")}


def parse_threshold(text: str) -> float:
    value = read_quantity(text, "share")
    if value is None:
        raise InputError(f'"{text}" is not a share of 0 or more. 0.02 is 2%; write either.')
    if is_bare(text) and value >= 1:
        raise InputError(_two_readings(f"{value:g}", f"{value:g}%", f"{100 * value:g}%"))
    return value


def ambiguity(text: str, unit: str, *, is_max: bool) -> str | None:
    """Return an error message if a limit's bound can be read in two ways."""
    value = read_quantity(text, unit)
    if not value or not is_bare(text):
        return None
    number = text.strip()
    if unit == "share" and 1 < value <= 100:
        return f"{number} is over 1, the whole. Write {number}% or {value / 100:g}."
    if unit == "share" and value == 1 and is_max:  # As a minimum it can only mean all.
        return _two_readings(number, "1%", "100%")
    if unit in ("s", "J") or (unit in _READINGS and value < _MIN_BARE_BYTES):
        return _two_readings(number, *(number + each for each in _READINGS[unit]))
    return None


def _two_readings(number: str, one: str, other: str) -> str:
    return f"{number} could mean {one} or {other}. Write the one that you mean."


def parse_shape(text: str) -> int | list[int]:
    """Parse the size of one dimension ("224"), or a whole shape ("1x3x224x224" or "1,3,224,224")."""
    parts = [part.strip() for part in re.split("[x,×]", text.strip("[]() "))]
    if not all(re.fullmatch(r"[0-9]{1,12}", part) for part in parts):
        raise InputError(f'"{text}" is not a size or a shape. For example: 224, or 1x3x224x224')
    return [int(part) for part in parts] if len(parts) > 1 or "[" in text else int(parts[0])
