"""`on.schedule`: the default branch's workflows, by the clock in UTC."""

from datetime import UTC, datetime

from cronsim import CronSim
from msgspec.structs import replace

from runner.config.settings import Settings
from runner.results.run import Event
from runner.service.runs.workflow_files import workflows_at
from runner.service.watch.events import add_run
from runner.store.git import Git
from runner.store.mirror import HEADS
from runner.store.schedules import Schedule
from runner.store.store import Store


def schedules_at(store: Store, name: str, git: Git, sha: str | None, now: float) -> list[Schedule]:
    """Those of the default branch's new tip. One that is unchanged keeps its time, even if that has passed."""
    known, found = {each.workflow: each for each in store.schedules.of(name)}, []
    for file in workflows_at(git, sha) if sha else []:
        if crons := file.triggers and file.triggers.schedule:
            old = known.get(file.path, Schedule(repository=name, workflow=file.path, crons=[], due=None))
            found.append(old if old.crons == crons else replace(old, crons=crons, due=next_tick(crons, now)))
    return found


def start_due(store: Store, settings: Settings, name: str, now: float) -> list[int]:
    """Ticks that were missed give one run, and none is added while the last one has not ended."""
    due = [each for each in store.schedules.due(now) if each.repository == name]
    if not due:
        return []
    repository = store.repositories.get(name)
    mirror, ref = store.mirror(repository), f"{HEADS}{repository.default_branch}"
    sha = store.repositories.tip(name, ref)
    commit = mirror.git.commit(sha) if sha else None
    if sha and commit is None:
        mirror.fetch()
        commit = mirror.git.commit(sha)
    if commit is None:
        return []
    commit, files = mirror.git.with_depth(commit), {file.path: file for file in workflows_at(mirror.git, commit.sha)}
    added = []
    with store.database.transaction():
        busy = {run.info.workflow for run in store.runs.unfinished(name) if run.info.event.kind == "schedule"}
        for schedule in due:
            if schedule.workflow in files and schedule.workflow not in busy:
                event = Event(kind="schedule", repository=name, commit=commit, ref=ref, before=schedule.last_sha)
                added.append(add_run(store, settings, event, files[schedule.workflow]))
                schedule.last_sha = commit.sha
            store.schedules.save(replace(schedule, due=next_tick(schedule.crons, now)))
    return added


def next_tick(crons: list[str], after: float) -> float | None:
    ticks = (next(CronSim(cron, datetime.fromtimestamp(after, UTC)), None) for cron in crons)
    return min((tick.timestamp() for tick in ticks if tick), default=None)
