"""Thresholds and bounds as people type them. A bare number that can be read in two ways is refused."""

from runner.documents.quantities import is_bare, read_quantity
from runner.errors import InputError

_MIN_BARE_BYTES = 10_000
"""A smaller number is more likely to be meant as kB or MB."""
_READINGS = {"s": ("ms", "s"), "J": ("mJ", "J"), "B": ("MB", "B"), "B/s": ("GB/s", "B/s")}


def parse_threshold(text: str) -> float:
    value = read_quantity(text, "share")
    if value is None:
        raise InputError(f'"{text}" is not a share of 0 or more. 0.02 is 2%; write either.')
    if is_bare(text) and value >= 1:
        raise InputError(_two_readings(f"{value:g}", f"{value:g}%", f"{100 * value:g}%"))
    return value


def ambiguity(text: str, unit: str, *, is_max: bool) -> str | None:
    """The message for a limit's bound that has two readings."""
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
