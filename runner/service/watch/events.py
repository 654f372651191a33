"""From a change in a repository's refs to events, and from an event to runs."""

import functools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from runner.config.settings import Settings
from runner.errors import DaisyError, DamagedError
from runner.gates.rules import has_new_rules
from runner.results.run import Event, RunInfo
from runner.service.runs.workflow_files import valid_workflows_at, workflows_at
from runner.store.git import Git
from runner.store.mirror import HEADS, Refs, Remote
from runner.store.store import Store
from runner.workflow.parse import WorkflowFile
from runner.workflow.spec import DEFAULT_PULL_REQUEST_TYPES, Workflow
from runner.workflow.triggers import ChangedFiles, Decision, decide

Match = tuple[Event, WorkflowFile, Decision]
_FIRST_WINS = ("run", "skip", "ignore")


def find_pushes(name: str, git: Git, fetched: Remote, seen: Refs) -> Iterator[Event]:
    """Yield an event for each ref that moved, the default branch first. A deleted ref or a tag of no commit is none."""
    default = f"{HEADS}{fetched.default_branch}"
    for ref, sha in sorted(fetched.refs.items(), key=lambda item: (item[0] != default, item[0])):
        if ref.startswith((HEADS, "refs/tags/")) and seen.get(ref) != sha and (commit := git.commit(sha)):
            event = Event(kind="push", repository=name, commit=git.with_depth(commit), ref=ref, before=seen.get(ref))
            yield replace(event, target=event.merge_queue.target) if event.merge_queue else event


def matching_workflows(
    git: Git, event: Event, changed_files: ChangedFiles, actions: Sequence[str] = ()
) -> Iterator[Match]:
    """Yield the workflows that an event starts. Of a pull request's `actions`, each gets the first that it asks for.

    A workflow also runs if the target's version of it would, whatever the head has made of the file or its triggers.
    No path filter skips a change to the workflow itself, since that may remove a gate.
    A file too broken to tell its triggers matches every new commit: its owner must hear of it.
    """
    changed_files, events = functools.cache(changed_files), [replace(event, action=each) for each in actions] or [event]
    own, targets = {file.path: file for file in workflows_at(git, event.commit.sha)}, _of_target(git, event)
    for file in answering_for(list(own.values()), list(targets.values())):
        for each in events:
            decisions = [_decision(own.get(file.path), each, changed_files)]
            if (theirs := targets.get(file.path)) and (file.path in own or _has_gates(theirs)):
                decisions.append(decide(theirs.on, each, changed_files))
            if (decision := min(decisions, key=_FIRST_WINS.index)) != "ignore":
                is_edited = decision == "skip" and theirs and file.path in (changed_files() or ())
                yield each, file, "run" if is_edited else decision
                break


def workflows_with_new_rules(git: Git, push: Event) -> set[str]:
    """Return the paths of the workflows whose gates a push changed. Checks under the old gates no longer count."""
    if not push.before or git.commit(push.before) is None:
        return set()
    old = {workflow.path: workflow for workflow in valid_workflows_at(git, push.before)}
    return {new.path for new in valid_workflows_at(git, push.commit.sha) if has_new_rules(old.get(new.path), new)}


def answering_for(files: list[WorkflowFile], targets: list[Workflow]) -> list[WorkflowFile]:
    """Return the workflows to run: the head's, also on partitions that the target gates, and gated ones it removed."""
    by_path = {file.path: file for file in files}
    for theirs in filter(_has_gates, targets):
        file = by_path.setdefault(theirs.path, WorkflowFile(path=theirs.path, problems=[], workflow=theirs))
        if file.workflow:
            partitions = [*(file.workflow.partitions or [""]), *(theirs.partitions or [""])]
            by_path[file.path] = replace(file, workflow=replace(file.workflow, partitions=partitions))
    return [by_path[path] for path in sorted(by_path)]


def add_run(store: Store, settings: Settings, event: Event, file: WorkflowFile, lease: str | None = None) -> int:
    """Queue a run. An invalid workflow gets one job on no partition, which fails with the reason."""
    partitions = settings.partitions_for(file.workflow.partitions) if file.workflow else [""]
    waits = event.fork and not store.repositories.is_approved(event.repository, event.commit.sha)
    return store.runs.add(event, file.path, partitions, "waiting" if waits else "queued", lease)


def workflow_of(store: Store, info: RunInfo) -> WorkflowFile:
    """Read a run's workflow from the mirror, which is fetched again if it has lost the commit."""
    if info.event.damaged:
        raise DamagedError(f"The queue's entry of run {info.id} is damaged. Push again to measure its commit.")
    name, sha = info.event.repository, info.event.commit.sha
    mirror = store.mirror(store.repositories.get(name))
    if mirror.git.commit(sha) is None:
        with store.repository_lock(name):
            mirror.fetch()
    if mirror.git.commit(sha) is not None:
        for file in answering_for(workflows_at(mirror.git, sha), list(_of_target(mirror.git, info.event).values())):
            if file.path == info.workflow:
                return file
    raise DaisyError(f"Commit {sha[:10]} is no longer in the repository. Push it again to measure it.")


def _of_target(git: Git, event: Event) -> dict[str, Workflow]:
    tip = git.commit(f"{HEADS}{event.target}") if event.target else None
    return {workflow.path: workflow for workflow in valid_workflows_at(git, tip.sha)} if tip else {}


def _has_gates(workflow: Workflow) -> bool:
    return any(spec.is_gated for spec in workflow.benchmarks)


def _decision(file: WorkflowFile | None, event: Event, changed_files: ChangedFiles) -> Decision:
    if file and file.triggers:
        return decide(file.triggers, event, changed_files)
    return "run" if file and file.error and event.action in (None, *DEFAULT_PULL_REQUEST_TYPES) else "ignore"
