"""Which commit an event's commit is compared with."""

from runner.results.run import Base, Event
from runner.store.git import Git
from runner.store.mirror import HEADS


def choose_base(git: Git, event: Event, target: str | None = None) -> Base | str:
    """The base, or why there is none. `target` stands for a pull request's target, where that is not a local branch."""
    sha = event.commit.sha
    if event.kind == "pull_request":
        found = event.target and git.maybe("merge-base", target or HEADS + event.target, sha)
        if found == sha:
            return f"this commit is already part of {event.target}"
        commit = git.commit(found) if found else None
        return Base(commit=commit, chosen_as="merge base") if commit else "it shares no history with its target"
    if event.kind == "schedule" and event.before == sha:
        return "there is no new commit since the last scheduled run"
    before, parent = git.commit(event.before) if event.before else None, git.commit(f"{sha}^")
    # A tip that a force push dropped is gone: beside it, amending a slow commit would make that pass.
    if before and (parent is None or git.is_ancestor(before.sha, sha)):
        return Base(commit=git.with_depth(before), chosen_as="previous tip")
    return Base(commit=git.with_depth(parent), chosen_as="first parent") if parent else "this is the first commit"
