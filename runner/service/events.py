"""From a change in a repository's refs to events, and from an event to runs."""

import functools
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from runner.config.settings import Settings
from runner.documents.reading import MOST_BYTES
from runner.errors import DaisyError
from runner.forges.plain_git import Fetched
from runner.results.run import Event, RunInfo
from runner.store.git import Git
from runner.store.mirror import HEADS, Refs
from runner.store.store import Store
from runner.workflow.parse import FOLDER, WorkflowFile, parse_workflows
from runner.workflow.spec import DEFAULT_PULL_REQUEST_TYPES, Triggers
from runner.workflow.triggers import ChangedFiles, Decision, decide

Match = tuple[Event, WorkflowFile, Decision]


def find_pushes(name: str, git: Git, fetched: Fetched, seen: Refs) -> Iterator[Event]:
    """The default branch's before others. A deleted ref, or a tag of no commit, is no event."""
    default = f"{HEADS}{fetched.default_branch}"
    for ref, sha in sorted(fetched.refs.items(), key=lambda item: (item[0] != default, item[0])):
        if ref.startswith((HEADS, "refs/tags/")) and seen.get(ref) != sha and (commit := git.commit(sha)):
            yield Event(kind="push", repository=name, commit=git.with_depth(commit), ref=ref, before=seen.get(ref))


def seen_at_first(fetched: Fetched, when_added: Refs | None) -> Refs:
    """On the first poll, the refs from before the repository was added count as seen, but for the default
    branch and open pull requests."""
    wanted = {f"{HEADS}{fetched.default_branch}", *fetched.open_refs()}
    past = fetched.refs if when_added is None else when_added
    return {ref: sha for ref, sha in past.items() if ref not in wanted}


def workflows_at(git: Git, sha: str) -> list[WorkflowFile]:
    """Each of a commit's jobs asks, and may change what it gets."""
    return list(pickle.loads(_parsed(git.folder, sha)))


@functools.lru_cache(maxsize=16)
def _parsed(folder: Path, sha: str) -> bytes:
    return pickle.dumps(parse_workflows(Git(folder).files(sha, FOLDER, MOST_BYTES)))


def matching_workflows(
    git: Git, event: Event, changed_files: ChangedFiles, actions: Sequence[str] = ()
) -> Iterator[Match]:
    """Of several `actions` of a pull request, a workflow gets the first that it asks for.

    A file too broken to tell its triggers matches every new commit: its owner must hear of it.
    """
    changed_files, events = functools.cache(changed_files), [replace(event, action=each) for each in actions] or [event]
    for file in workflows_at(git, event.commit.sha):
        for each in events:
            if file.triggers is None:
                is_new = each.action in (None, *DEFAULT_PULL_REQUEST_TYPES)
                decision: Decision = "run" if file.error and is_new else "ignore"
            else:
                decision = decide(file.triggers, each, changed_files)
            if decision == "skip" and each.target and _target_would_run(git, each, file, changed_files):
                decision = "run"
            if decision != "ignore":
                yield each, file, decision
                break


def add_run(store: Store, settings: Settings, event: Event, file: WorkflowFile, lease: str | None = None) -> int:
    """An invalid workflow gets one job on no partition, which fails with the reason."""
    partitions = settings.partitions_for(file.workflow.partitions) if file.workflow else [""]
    waits = event.fork and not store.repositories.is_approved(event.repository, event.commit.sha)
    return store.runs.add(event, file.path, partitions, "waiting" if waits else "queued", lease)


def workflow_of(store: Store, info: RunInfo) -> WorkflowFile:
    """Read again from the mirror, which is fetched anew if it was deleted."""
    name, sha = info.event.repository, info.event.commit.sha
    mirror = store.mirror(store.repositories.get(name))
    if mirror.git.commit(sha) is None:
        with store.repository_lock(name):
            mirror.fetch()
    if mirror.git.commit(sha) is not None:
        for file in workflows_at(mirror.git, sha):
            if file.path == info.workflow:
                return file
    raise DaisyError(f"Commit {sha[:10]} is no longer in the repository. Push it again to measure it.")


def _target_would_run(git: Git, event: Event, file: WorkflowFile, changed_files: ChangedFiles) -> bool:
    """Skipping reports success, so a pull request must not get there by a path filter of its own making."""
    target, name = git.commit(f"{HEADS}{event.target}"), PurePosixPath(file.path).stem.casefold()
    for theirs in workflows_at(git, target.sha) if target else []:
        trigger = theirs.triggers and theirs.triggers.pull_request
        if trigger and PurePosixPath(theirs.path).stem.casefold() == name:
            whatever_happened = Triggers(pull_request=replace(trigger, types=[event.action or ""]))
            if decide(whatever_happened, event, changed_files) == "run":
                return True
    return False
