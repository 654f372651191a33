"""Which functions of a command take another time than in its base."""

import math

from runner.results.profile import UNSEEN, Frame, FunctionChange, Profile

STANDARD_ERRORS = 3
MIN_SHARE, MIN_OWN_SHARE = 0.01, 0.05
MAX_CHANGES = 20


def changed_functions(base: Profile, head: Profile) -> list[FunctionChange]:
    """A change must be beyond what counting samples leaves uncertain, and matter to the function and to the whole."""
    before, after = _own_seconds(base), _own_seconds(head)
    changes = []
    for name, module in after | before:
        old, new = before.get((name, module), 0.0), after.get((name, module), 0.0)
        noise = STANDARD_ERRORS * math.hypot(_error(name, old, base), _error(name, new, head))
        noise += _found_sooner_or_later(name, new - old, base, head)
        if (base.crowded or head.crowded) and not _share_moved(name, old, new, base, head):
            continue
        if abs(new - old) > max(noise, MIN_SHARE * base.seconds, MIN_OWN_SHARE * old):
            changes.append(
                FunctionChange(name=name, module=module, base_seconds=old, head_seconds=new, delta_seconds=new - old)
            )
    largest = sorted(changes, key=lambda change: -abs(change.delta_seconds))[:MAX_CHANGES]
    return sorted(largest, key=lambda change: -change.delta_seconds)


def add_base_times(base: Profile, head: Profile) -> None:
    before = {path: frame.seconds for path, frame in zip(_paths(base.frames), base.frames, strict=True)}
    for path, frame in zip(_paths(head.frames), head.frames, strict=True):
        frame.base_seconds = before.get(path, 0.0)


def _own_seconds(profile: Profile) -> dict[tuple[str, str], float]:
    """Long names are cut short, so the instances of one template may share theirs."""
    seconds: dict[tuple[str, str], float] = {}
    for function in profile.functions:
        key = function.name, function.module
        seconds[key] = seconds.get(key, 0.0) + function.seconds
    return seconds


def _share_moved(name: str, old: float, new: float, base: Profile, head: Profile) -> bool:
    """All that a crowded profile tells is how Python's functions stand to each other."""
    if name == UNSEEN or not _seen(base):
        return False
    scale = _seen(head) / _seen(base)
    noise = STANDARD_ERRORS * math.hypot(scale * _error(name, old, base), _error(name, new, head))
    return math.copysign(1, new - old) * (new - scale * old) > noise


def _found_sooner_or_later(name: str, change: float, base: Profile, head: Profile) -> float:
    """How much of a change may only have moved between Python's functions and the time that py-spy did not see.

    It misses up to 0.1 s at each process's start. Nothing tells whose time that is, so every function is allowed all.
    """
    if head.profiler != "py-spy":
        return 0.0
    seen = _seen(head) - _seen(base)
    other = seen if name == UNSEEN else head.seconds - base.seconds - seen
    return abs(other) if change * other < 0 else 0.0


def _seen(profile: Profile) -> float:
    return max(0.0, profile.seconds - sum(each.seconds for each in profile.functions if each.name == UNSEEN))


def _error(name: str, seconds: float, profile: Profile) -> float:
    """Never less than one sample. perf's counts are binomial; py-spy's are Poisson, as it waits for random times."""
    if profile.profiler == "py-spy":
        seen = _seen(profile)
        one = seen / profile.samples
        return math.sqrt(one * max(one, seen if name == UNSEEN else seconds))
    share = min(1.0, seconds / profile.seconds) if profile.seconds else 0.0
    return profile.seconds * math.sqrt(max(1.0, profile.samples * share * (1 - share))) / profile.samples


def _paths(frames: list[Frame]) -> list[tuple[str, ...]]:
    paths: list[tuple[str, ...]] = []
    for frame in frames:
        paths.append((*(() if frame.parent is None else paths[frame.parent]), frame.name))
    return paths
