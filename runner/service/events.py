"""From a change in a repository's refs to events, and from an event to runs."""

import functools
from collections.abc import Iterator

from runner.config.settings import Settings
from runner.documents.reading import MAX_BYTES
from runner.errors import DaisyError
from runner.forges.forge import Fetched, Forge
from runner.results.run import Event, RunInfo
from runner.store.git import Git
from runner.store.mirror import HEADS, Refs
from runner.store.store import Store
from runner.workflow.parse import FOLDER, WorkflowFile, parse_workflows
from runner.workflow.triggers import ChangedFiles, Decision, decide


def find_events(name: str, git: Git, forge: Forge, fetched: Fetched, seen: Refs) -> Iterator[Event]:
    """Pushes first, the default branch's before others. A deleted ref, or a tag of no commit, is no event."""
    default = f"{HEADS}{fetched.default_branch}"
    for ref, sha in sorted(fetched.refs.items(), key=lambda item: (item[0] != default, item[0])):
        if ref.startswith((HEADS, "refs/tags/")) and seen.get(ref) != sha and (commit := git.commit(sha)):
            yield Event(kind="push", repository=name, commit=git.with_depth(commit), ref=ref, before=seen.get(ref))
    for pull in forge.pull_requests(fetched, seen):
        if commit := git.commit(pull.sha):
            yield Event(
                kind="pull_request",
                repository=name,
                commit=commit,
                ref=pull.ref,
                before=seen.get(pull.ref),
                pull_request=pull.number,
                action="synchronize" if pull.ref in seen else "opened",
                target=pull.target,
                fork=pull.fork,
            )


def seen_at_first(forge: Forge, fetched: Fetched, when_added: Refs | None) -> Refs:
    """On the first poll, the refs from before the repository was added count as seen, but for the default
    branch and open pull requests."""
    wanted = {f"{HEADS}{fetched.default_branch}", *forge.open_refs(fetched)}
    past = fetched.refs if when_added is None else when_added
    return {ref: sha for ref, sha in past.items() if ref not in wanted}


def workflows_at(git: Git, sha: str) -> list[WorkflowFile]:
    return parse_workflows(git.files(sha, FOLDER, MAX_BYTES))


def matching_workflows(git: Git, event: Event, changed_files: ChangedFiles) -> Iterator[tuple[WorkflowFile, Decision]]:
    """A file too broken to tell its triggers matches everything: its owner must hear of it."""
    changed_files = functools.cache(changed_files)
    for file in workflows_at(git, event.commit.sha):
        if file.triggers is None:
            decision: Decision = "run" if file.error else "ignore"
        else:
            decision = decide(file.triggers, event, changed_files)
        if decision != "ignore":
            yield file, decision


def add_run(store: Store, settings: Settings, event: Event, file: WorkflowFile, lease: str | None = None) -> int:
    """An invalid workflow gets one job on no partition, which fails with the reason."""
    partitions = settings.partitions_for(file.workflow.partitions) if file.workflow else [""]
    return store.runs.add(event, file.path, partitions, "waiting" if event.fork else "queued", lease)


def workflow_of(store: Store, info: RunInfo) -> WorkflowFile:
    """Read again from the mirror, which is fetched anew if it was deleted."""
    name, sha = info.event.repository, info.event.commit.sha
    mirror = store.mirror(store.repositories.get(name))
    if mirror.git.commit(sha) is None:
        with store.lock(f"repository-{name}"):
            mirror.fetch()
    if mirror.git.commit(sha) is not None:
        for file in workflows_at(mirror.git, sha):
            if file.path == info.workflow:
                return file
    raise DaisyError(f"Commit {sha[:10]} is no longer in the repository. Push it again to measure it.")
