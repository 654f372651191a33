"""What an operator does to repositories and runs."""

import re
from pathlib import Path

from runner.config.settings import Settings
from runner.errors import DaisyError, InputError
from runner.files import remove_tree
from runner.forges.registry import forge_of
from runner.results.record import UNFINISHED
from runner.results.run import Repository
from runner.service.events import add_run, workflow_of
from runner.service.polling import cannot_reach
from runner.service.publishing import publish
from runner.store.git import is_local
from runner.store.store import Store


def add_repository(store: Store, name: str, url: str) -> str | None:
    """Returns a warning if the remote does not answer; it is watched all the same."""
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", url):
        raise InputError(
            "The URL holds a user name or a token, which would end up on disk and in checkouts. "
            "Leave it out, and use an SSH key or a git credential helper."
        )
    if is_local(url) and not url.startswith("file://"):
        url = str(Path(url).expanduser().resolve())
    repository = Repository(name=name, url=url)
    forge_of(repository)
    store.repositories.add(repository)
    try:
        with store.lock(f"repository-{name}"):
            store.repositories.save_refs(name, store.mirror(repository).look().refs)
    except DaisyError as error:
        return cannot_reach(repository, error)
    finally:
        publish(store, [])
    return None


def remove_repository(store: Store, name: str) -> None:
    """Its results and its storage stay."""
    repository = store.repositories.get(name)
    with store.lock(f"repository-{name}"):
        unfinished = [run.info.id for run in store.runs.unfinished(name)]
        for run_id in unfinished:
            store.queue.end(run_id, "cancelled", "The repository is no longer watched.")
        store.repositories.remove(name)
        remove_tree(store.mirror(repository).git.folder)
    publish(store, unfinished)


def approve(store: Store, run_id: int) -> list[int]:
    """Approval is of a commit, so it covers the other workflows that wait with the same one."""
    run = store.runs.get(run_id)
    if run.status != "waiting":
        raise InputError(f"Run {run_id} is not waiting for approval; its status is {run.status}.")
    event = run.info.event
    waiting = [
        other.info.id
        for other in store.runs.unfinished(event.repository)
        if other.status == "waiting" and other.info.event.commit.sha == event.commit.sha
    ]
    for other_id in waiting:
        store.queue.approve(other_id)
    publish(store, waiting)
    return sorted(waiting)


def cancel(store: Store, run_id: int) -> None:
    run = store.runs.get(run_id)
    if run.status not in UNFINISHED:
        raise InputError(f"Run {run_id} has already ended; its status is {run.status}.")
    store.queue.end(run_id, "cancelled", "Cancelled on request.")
    publish(store, [run_id, *store.queue.recover()])


def retry(store: Store, settings: Settings, run_id: int) -> int:
    """A new run for the same event, with today's storage and partitions. A fork's waits for approval again."""
    run = store.runs.get(run_id)
    event = run.info.event
    if event.kind == "manual":
        raise InputError(f'Run {run_id} came from "daisy {event.purpose or "run"}". Give that command again.')
    if run.status in UNFINISHED:
        raise InputError(f'Run {run_id} is still {run.status}. Wait for it, or "daisy runs cancel {run_id}".')
    new = add_run(store, settings, event, workflow_of(store, run.info))
    publish(store, [new])
    return new
