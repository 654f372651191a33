"""From counted call stacks to the top functions and a flame graph that a page can hold."""

import itertools
from collections import Counter
from typing import NamedTuple

from runner.errors import one_line
from runner.results.profile import UNSEEN, Frame, Function, Profile

MAX_FUNCTIONS, MAX_FRAMES, DEEPEST = 100, 400, 60
LONGEST_NAME = 120
THINNEST = 0.005


class Call(NamedTuple):
    name: str
    module: str


Stacks = Counter[tuple[Call, ...]]
"""How many samples had each stack, from its outermost call."""

UNSEEN_STACK = (Call(UNSEEN, ""),)
"""Its count is of the samples that its time would have given."""


def taken(stacks: Stacks) -> int:
    return stacks.total() - stacks[UNSEEN_STACK]


def summarise(stacks: Stacks, profiler: str, covers: str, seconds: float) -> Profile:
    samples = stacks.total()
    own, total = Counter[Call](), Counter[Call]()
    paths: Counter[tuple[str, ...]] = Counter()
    for stack, count in stacks.items():
        own[stack[-1]] += count
        total.update(dict.fromkeys(stack, count))
        names = tuple(_short(call.name) for call, _ in itertools.groupby(stack))[:DEEPEST]  # Recursion is one box.
        paths.update({names[:depth]: count for depth in range(1, len(names) + 1)})

    def time(count: int) -> float:
        return float(f"{count / samples * seconds:.5g}")

    functions = [
        Function(name=_short(call.name), module=_short(call.module), seconds=time(n), total_seconds=time(total[call]))
        for call, n in own.most_common(MAX_FUNCTIONS)
    ]
    # No box is wider than its caller's, so the widest bring their callers with them.
    wide = (path for path in paths if paths[path] >= THINNEST * samples)
    kept = sorted(sorted(wide, key=lambda path: (-paths[path], len(path)))[:MAX_FRAMES])
    place = {path: index for index, path in enumerate(kept)}
    frames = [Frame(name=path[-1], parent=place.get(path[:-1]), seconds=time(paths[path])) for path in kept]
    return Profile(
        profiler=profiler, samples=taken(stacks), seconds=seconds, covers=covers, functions=functions, frames=frames
    )


def _short(name: str) -> str:
    return one_line(name, LONGEST_NAME)
