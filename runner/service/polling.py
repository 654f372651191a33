"""Looking at one repository and queueing what is new."""

import functools

from runner.config.settings import Settings
from runner.errors import DaisyError, TimedOutError
from runner.forges.forge import Fetched
from runner.forges.registry import forge_of
from runner.results.run import Repository
from runner.service.events import add_run, find_events, matching_workflows, seen_at_first
from runner.store.git import GitError, is_local
from runner.store.store import Store

FILTERED = "No changed file matches the workflow's path filter."


def poll(store: Store, settings: Settings, name: str) -> list[int]:
    """Returns the runs that were added or changed. They and the refs that caused them are one transaction."""
    with store.lock(f"repository-{name}"):
        repository = store.repositories.get(name)
        try:
            return _poll(store, settings, repository)
        except (GitError, TimedOutError) as error:
            message = cannot_reach(repository, error)
            store.repositories.save_poll(name, message)
            raise DaisyError(message) from None


def cannot_reach(repository: Repository, error: DaisyError) -> str:
    reason = str(error).rstrip(".")
    return f'{repository.name}: cannot fetch ({reason}). Check that "git ls-remote {repository.url}" works.'


def _poll(store: Store, settings: Settings, repository: Repository) -> list[int]:
    name, mirror, forge = repository.name, store.mirror(repository), forge_of(repository)
    seen, remote = store.repositories.seen_refs(name), mirror.look()
    if repository.polled and remote.refs == seen:
        store.repositories.save_poll(name)
        return []
    refs = mirror.fetch()
    fetched = Fetched(refs, remote.default_branch, mirror, is_local(repository.url))
    if seen is None or not repository.polled:
        seen = seen_at_first(forge, fetched, seen)
    matches = [
        (event, file, decision)
        for event in find_events(name, mirror.git, forge, fetched, seen)
        for file, decision in matching_workflows(
            mirror.git, event, functools.partial(mirror.changed_files, event, remote.default_branch)
        )
    ]
    with store.database.transaction():
        touched = [
            run.info.id
            for run in store.runs.unfinished(name)
            if run.status == "waiting" and refs.get(run.info.event.ref) != run.info.event.commit.sha
        ]
        for run_id in touched:
            store.queue.end(run_id, "cancelled", "The pull request moved on before this commit was approved.")
        for event, file, decision in matches:
            touched.append(add_run(store, settings, event, file))
            if decision == "skip":
                store.queue.end(touched[-1], "skipped", FILTERED)
        store.repositories.save_refs(name, refs)
        store.repositories.save_poll(name)
    return touched
