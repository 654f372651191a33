"""Finding the functions of a command whose time differs from the base's."""

import math

from runner.results.profile import UNSEEN, Frame, FunctionChange, Profile

STANDARD_ERRORS = 3
MIN_SHARE, MIN_OWN_SHARE = 0.01, 0.05
MAX_CHANGES = 20


def changed_functions(base: Profile, head: Profile) -> list[FunctionChange]:
    """Return the changes that exceed the sampling noise, and that matter both to the function and to the whole."""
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
    """Sum the self time by function. Long names are cut short, so the instances of one template may share one."""
    seconds: dict[tuple[str, str], float] = {}
    for function in profile.functions:
        key = function.name, function.module
        seconds[key] = seconds.get(key, 0.0) + function.seconds
    return seconds


def _share_moved(name: str, old: float, new: float, base: Profile, head: Profile) -> bool:
    """Return whether a function's share of Python's time changed. That is all that a crowded profile can show."""
    if name == UNSEEN or not _seen(base):
        return False
    scale = _seen(head) / _seen(base)
    noise = STANDARD_ERRORS * math.hypot(scale * _error(name, old, base), _error(name, new, head))
    return math.copysign(1, new - old) * (new - scale * old) > noise


def _found_sooner_or_later(name: str, change: float, base: Profile, head: Profile) -> float:
    """Return how much of a change may only have moved between Python's functions and time that py-spy missed.

    py-spy misses up to 0.1 s at each process's start. That time could be any function's, so each is allowed all of it.
    """
    if head.profiler != "py-spy":
        return 0.0
    seen = _seen(head) - _seen(base)
    other = seen if name == UNSEEN else head.seconds - base.seconds - seen
    return abs(other) if change * other < 0 else 0.0


def _seen(profile: Profile) -> float:
    return max(0.0, profile.seconds - sum(each.seconds for each in profile.functions if each.name == UNSEEN))


def _error(name: str, seconds: float, profile: Profile) -> float:
    """Return a time's standard error, at least one sample. perf's counts are binomial, and py-spy's are Poisson."""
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
