"""Accepting a change that fails its gates on purpose: by a person's word, or by a pull request's label."""

import getpass
import time
from collections.abc import Iterable

from runner.errors import InputError, unknown
from runner.results.comparison import Acceptance, Gate
from runner.results.feedback import ACCEPT_LABEL, has_accept_label
from runner.results.record import UNFINISHED
from runner.results.run import JobResult, Repository, RunInfo
from runner.service.carrying import Carrier, still_holds
from runner.service.publishing import publish
from runner.store.store import Store

_LOCK = "accepting"


def accept(store: Store, run_id: int, reason: str, names: list[str], by: str | None) -> list[str]:
    """Accept the gates that tripped, of all benchmarks or of those named. Returns the benchmarks."""
    if not reason.strip():
        raise InputError("The reason is empty. Say why the change is intended.")
    acceptance = Acceptance(reason=reason.strip(), by=by or _user(), time=time.time(), run=run_id)
    with store.lock(_LOCK):
        run = store.runs.get(run_id)
        if run.status in UNFINISHED:
            raise InputError(f"Run {run_id} is still {run.status}. Accept it when it has ended.")
        jobs = store.results.of(run).jobs
        blocked = [benchmark.name for job in jobs for benchmark in job.benchmarks if benchmark.is_blocked]
        if not blocked:
            raise InputError(f"No gate blocks run {run_id}, so there is nothing to accept. Its status is {run.status}.")
        if missing := [name for name in names if name not in blocked]:
            raise InputError(unknown("blocked benchmark", missing[0], set(blocked)))
        for position, job in enumerate(jobs):
            if gates := [g for b in job.benchmarks if b.name in names or not names for g in b.gates if g.blocks]:
                _give(gates, acceptance)
                _settle(job)
                store.runs.finish(run_id, position, job)
    if repository := store.repositories.find(run.info.event.repository):
        review_commit(store, repository, run.info.event.commit.sha)
    publish(store)
    return list(dict.fromkeys(names or blocked))


def apply_acceptances(store: Store, result: JobResult) -> None:
    """Give a job that has just ended the acceptances that already hold for it."""
    if result.run is None or not any(gate.blocks for gate in _gates(result)):
        return
    event = result.run.event
    if has_accept_label(event.labels):
        _accept_by_label(result, result.run)
        _settle(result)
    elif event.is_watched and (repository := store.repositories.find(event.repository)):
        review_commit(store, repository, event.commit.sha, ending=result)


def review_commit(store: Store, repository: Repository, sha: str, ending: JobResult | None = None) -> list[int]:
    """Bring a commit's results in line with the labels and acceptances of now. Returns the runs that changed.

    `ending` is a job of that commit that is not stored yet. It is changed in place.
    """
    with store.lock(_LOCK):
        stored = [
            (run.info, position, job)
            for run in store.runs.of_commit(repository.name, sha)
            for position, job in enumerate(store.results.of(run).jobs)
        ]
        jobs = [job for *_, job in stored] + ([ending] if ending else [])
        before = [_acceptances(job) for job in jobs]
        pulls_first = [(job, job.run) for job in jobs if job.run]
        pulls_first.sort(key=lambda each: each[1].event.kind != "pull_request")
        for job, info in pulls_first:
            _give((gate for gate in _gates(job) if gate.accepted and not still_holds(store, gate.accepted)), None)
            pull = store.repositories.pull_request(repository.name, info.event.pull_request)
            if pull and pull.has_label and (pull.sha == sha or job is ending):
                _accept_by_label(job, info)
            store.acceptances.index(job)
        for job, info in pulls_first:
            Carrier(store, repository, jobs).carry_to(job, info)
        changed = []
        for (info, position, job), old in zip(stored, before, strict=False):
            if _acceptances(job) != old:
                _settle(job)
                store.runs.finish(info.id, position, job)
                changed.append(info.id)
        if ending and _acceptances(ending) != before[-1]:
            _settle(ending)
    return changed


def _accept_by_label(job: JobResult, info: RunInfo) -> None:
    reason = f"The pull request has the label {ACCEPT_LABEL}."
    acceptance = Acceptance(reason=reason, by="a label", time=time.time(), run=info.id, label=True)
    _give((gate for gate in _gates(job) if gate.blocks), acceptance)


def _give(gates: Iterable[Gate], acceptance: Acceptance | None) -> None:
    for gate in gates:
        gate.accepted = acceptance


def _gates(job: JobResult) -> list[Gate]:
    return [gate for benchmark in job.benchmarks for gate in benchmark.gates]


def _acceptances(job: JobResult) -> list[Acceptance | None]:
    return [gate.accepted for gate in _gates(job)]


def _settle(job: JobResult) -> None:
    """An error is never accepted: a job that failed, timed out or was cancelled stays so."""
    if job.error is None:
        job.settle()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"
