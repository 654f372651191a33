"""What one status answers for: every benchmark of its workflow, in the head and on the target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from runner.gates.matching import Listed, listed_in, predecessors
from runner.gates.rules import under_target, ungated
from runner.workflow.spec import BenchmarkSpec, Workflow


@dataclass(frozen=True)
class Duty:
    """A benchmark of the head that must be measured."""

    head: Listed
    base: Listed | None
    rules: BenchmarkSpec
    on_target: BenchmarkSpec | None = None


@dataclass
class Coverage:
    duties: list[Duty] = field(default_factory=list)
    removed: list[BenchmarkSpec] = field(default_factory=list)
    """The head no longer measures these, on this event and partition."""
    added_since: list[Listed] = field(default_factory=list)
    """The target gates these, and got them after the head's branch left it."""


@dataclass(frozen=True, kw_only=True)
class Commits:
    """The valid workflows of the commits that a check is about."""

    head: Sequence[Workflow]
    base: Sequence[Workflow] = ()
    target: Sequence[Workflow] | None = None
    """Those of the target's tip. None where the head's own rules apply, as for a push."""
    moved: Mapping[str, str] = field(default_factory=dict)
    """The new path of each file that the head renamed."""


def cover(path: str, commits: Commits, applies: Callable[[Workflow], bool]) -> Coverage:
    """`applies` tells whether a workflow, as written, runs for this event on this partition.

    A benchmark that moved to another file is still a duty of the old one, whose status is the one that is required.
    """
    head, base = listed_in(_running(commits, applies)), listed_in(commits.base)
    bases = predecessors(head, base, commits.moved)
    if commits.target is None:
        gone = [each.spec for each in base if each.workflow.path == path and each not in bases.values()]
        return Coverage([Duty(x, bases.get(x), x.spec) for x in head if x.workflow.path == path], gone)
    target = listed_in(commits.target)
    origins = predecessors(target, base, {})
    heirs = {origin: each for each, origin in reversed(origins.items())}
    by_key, found = {each.key: each for each in target}, Coverage()
    required = [each for each in target if each.workflow.path == path and applies(each.workflow)]
    found.added_since = [each for each in required if each not in origins and each.spec.is_gated]
    answered = {each.key for each in found.added_since}
    for each in head:
        origin, theirs = bases.get(each), by_key.get(each.key)
        if origin and not (theirs and origins.get(theirs) is origin):
            theirs = heirs.get(origin)
        if each.key not in answered and (each.workflow.path == path or (theirs in required and _is_gated(theirs))):
            found.duties.append(_duty(each, origin, theirs))
    kept = set(bases.values())
    found.removed = [each.spec for each in required if each in origins and origins[each] not in kept]
    return found


def _duty(head: Listed, base: Listed | None, target: Listed | None) -> Duty:
    if target:
        return Duty(head, base, under_target(head.spec, target.spec), target.spec)
    return Duty(head, base, ungated(head.spec) if base else head.spec)  # The target has dropped it; or it is new.


def _is_gated(listed: Listed | None) -> bool:
    return listed is not None and listed.spec.is_gated


def _running(commits: Commits, applies: Callable[[Workflow], bool]) -> list[Workflow]:
    """A trigger or a partition that the target added after the branch left it counts as the head's too."""
    now, before = ({each.path: applies(each) for each in side} for side in (commits.target or (), commits.base))
    return [each for each in commits.head if applies(each) or (now.get(each.path) and before.get(each.path) is False)]
