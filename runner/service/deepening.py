"""Fetching as much of a CI job's shallow clone as choosing its base needs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from runner.errors import DaisyError, TimedOutError
from runner.jobs.choosing import choose_base
from runner.results.run import Base, Event
from runner.service.ci import Ci
from runner.store.git import Git, GitError, answer_within
from runner.store.mirror import FETCH_SECONDS, HEADS

_STEPS = ("--deepen=20", "--deepen=500", "--unshallow")


def target_tip(git: Git, event: Event, ci: Ci) -> str | None:
    """The newest commit of the event's target, whose gates apply. Call it after `base_in_ci`."""
    commit = git.commit(ci.target_sha or f"refs/remotes/origin/{event.target}") if event.target else None
    return commit.sha if commit else None


def base_in_ci(git: Git, event: Event, ci: Ci) -> Base | str:
    """A base that cannot be fetched is an error: without one, every change would pass."""
    git = replace(git, deadline=answer_within(FETCH_SECONDS))
    head = event.commit.sha
    if event.kind == "pull_request" and event.target:
        target = ci.target_sha or f"refs/remotes/origin/{event.target}"
        wanted = ci.target_sha or f"+{HEADS}{event.target}:{target}"
        if git.commit(target) is None:
            _fetch(git, *(["--depth=1"] if _edge(git) else []), "origin", wanted)
        _deepen(git, [head, wanted], lambda: _has_merge_base(git, head, target))
        return choose_base(git, event, target)
    _deepen(git, [head], lambda: git.is_ancestor(event.before, head) if event.before else bool(git.commit(f"{head}^")))
    return choose_base(git, event)


def _deepen(git: Git, wanted: list[str], is_enough: Callable[[], bool]) -> None:
    for step in _STEPS:
        if is_enough() or not _edge(git):
            return
        _fetch(git, step, "origin", *wanted)


def _has_merge_base(git: Git, head: str, target: str) -> bool:
    """While either side is cut off above the one that was found, a nearer one may be hidden."""
    base = git.maybe("merge-base", head, target)
    return base is not None and not _edge(git) & set(git.text("rev-list", head, target, f"^{base}", "--").split())


def _edge(git: Git) -> set[str]:
    """The commits whose parents the clone lacks."""
    file = Path(git.text("rev-parse", "--path-format=absolute", "--git-path", "shallow"))
    return set(file.read_text().split()) if file.exists() else set()


def _fetch(git: Git, *arguments: str) -> None:
    try:
        git.text("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *arguments)
    except (GitError, TimedOutError) as error:
        raise DaisyError(
            f"The clone lacks the base, and fetching it failed ({str(error).rstrip('.')}). Check out the whole "
            'history ("fetch-depth: 0", or "GIT_DEPTH: 0"), or give --base.'
        ) from None
