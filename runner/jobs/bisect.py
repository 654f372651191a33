"""Searching a row of commits for the first slow one."""

from collections.abc import Callable
from typing import Literal

Outcome = Literal["good", "bad", "skipped"]


def narrow(count: int, test: Callable[[int], Outcome]) -> tuple[int, int]:
    """Bisect `count` commits, of which the first is good and the last is bad.

    Return the last good and the first bad commit that were found. Any between them had to be skipped.
    """
    good, bad = 0, count - 1
    skipped: set[int] = set()
    while untested := [index for index in range(good + 1, bad) if index not in skipped]:
        middle = untested[len(untested) // 2]
        outcome = test(middle)
        if outcome == "skipped":
            skipped.add(middle)
        good, bad = middle if outcome == "good" else good, middle if outcome == "bad" else bad
    return good, bad
