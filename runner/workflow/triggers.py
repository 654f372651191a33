"""Whether an event starts a workflow, by GitHub's rules."""

from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from runner.results.run import Event
from runner.workflow.patterns import selects
from runner.workflow.spec import Filter, PushTrigger, Triggers

Decision = Literal["run", "skip", "ignore"]
ChangedFiles = Callable[[], list[str] | None]


def decide(triggers: Triggers, event: Event, changed_files: ChangedFiles) -> Decision:
    """Decide whether an event runs a workflow. The answer is "skip" if only a path filter prevents the run.

    `changed_files` is called only when a path filter needs it; None (not known) lets the workflow run.
    """
    if event.merge_queue and triggers.pull_request and _passes(triggers.pull_request.branches, event.target or ""):
        paths = triggers.pull_request.paths  # The queue waits for the statuses that its pull requests need.
    elif event.kind == "push" and triggers.push:
        if not _ref_passes(triggers.push, event):
            return "ignore"
        paths = None if event.ref.startswith("refs/tags/") else triggers.push.paths
    elif event.kind == "pull_request" and (trigger := triggers.pull_request):
        if event.action not in trigger.types or not _passes(trigger.branches, event.target or ""):
            return "ignore"
        paths = trigger.paths
    else:
        return "ignore"
    if paths is None or (files := changed_files()) is None:
        return "run"
    return "run" if any(_passes(paths, file) for file in files) else "skip"


def still_starts(triggers: Triggers, event: Event, all_files: Callable[[], list[str]]) -> bool:
    """Return whether the workflow could run for this event or the pull request's next commit, if any file changed."""
    events = (event, replace(event, action="synchronize"))
    return any(decide(triggers, each, all_files) == "run" for each in events)


def _ref_passes(trigger: PushTrigger, event: Event) -> bool:
    own, other = trigger.branches, trigger.tags
    if event.ref.startswith("refs/tags/"):
        own, other = other, own
    return _passes(own, event.ref_name) if own else other is None


def _passes(rule: Filter | None, name: str) -> bool:
    return rule is None or selects(rule.patterns, name) != rule.ignore
