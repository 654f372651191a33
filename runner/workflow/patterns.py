"""GitHub's filter patterns for branches, tags and paths. They are not fnmatch.

Matching keeps the set of reachable positions rather than using a regular expression, because patterns come
from the repository and one with many stars would make a backtracking matcher run for hours.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from runner.errors import InputError

_TOKEN = re.compile(r"\\.|\*\*/|\*+|\[[^\[\]]*\]|.", re.DOTALL)
_CLASS = re.compile(r"(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[A-Za-z0-9])+")


class _Step(NamedTuple):
    accepts: Callable[[str], object]
    optional: bool = False
    repeats: bool = False
    folders: bool = False


def selects(patterns: Sequence[str], name: str) -> bool:
    """Return whether the patterns select a name. The last match wins, and a leading "!" excludes the name."""
    for pattern in reversed(patterns):
        if _matches(compile_pattern(pattern), name):
            return not pattern.startswith("!")
    return False


@functools.lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> tuple[_Step, ...]:
    steps: list[_Step] = []
    for token in _TOKEN.findall(pattern.removeprefix("!")):
        if token in "?+":
            if not steps or steps[-1].optional or steps[-1].repeats:
                raise InputError(f'in "{pattern}", "{token}" must follow a character. Write "\\{token}" for itself.')
            steps[-1] = steps[-1]._replace(optional=token == "?", repeats=token == "+")
        elif token.startswith("*"):
            accepts = "/".__ne__ if token == "*" else bool
            steps.append(_Step(accepts, optional=True, repeats=True, folders=token == "**/"))
        elif token.startswith("["):
            steps.append(_Step(_character_class(token, pattern)))
        else:
            steps.append(_Step(token[-1].__eq__))
    return tuple(steps)


def _character_class(token: str, pattern: str) -> Callable[[str], object]:
    inside = token[1:-1]
    if not _CLASS.fullmatch(inside) or any(a > b for a, b in re.findall(r"(.)-(.)", inside)):
        raise InputError(
            f'in "{pattern}", brackets may hold letters, digits and ranges such as [a-z0-9]. '
            'Write "\\[" for a bracket itself.'
        )
    return functools.partial(re.fullmatch, token)


def _matches(steps: Sequence[_Step], name: str) -> bool:
    reached = {0}
    for step in steps:
        after: set[int] = set()
        for index in range(min(reached), len(name)):
            if (index in reached or (step.repeats and index in after)) and step.accepts(name[index]):
                after.add(index + 1)
        if step.folders:
            after = {index for index in after if name[index - 1] == "/"}
        reached = reached | after if step.optional else after
        if not reached:
            return False
    return len(name) in reached
