"""Accepting a slowdown that is intended, and remembering that for the same change."""

import getpass
import time

from runner.errors import InputError, unknown
from runner.results.benchmark import Benchmark
from runner.results.comparison import Acceptance, Gate
from runner.results.record import UNFINISHED
from runner.results.run import JobResult
from runner.service.publishing import publish
from runner.store.git import Git
from runner.store.store import Store
from runner.workflow.spec import DEFAULT_THRESHOLD


def accept(store: Store, run_id: int, reason: str, names: list[str], by: str | None) -> list[str]:
    """Accept the gates that tripped, of all benchmarks or of those named. Returns the benchmarks."""
    if not reason.strip():
        raise InputError("The reason is empty. Say why the slowdown is intended.")
    acceptance = Acceptance(reason=reason.strip(), by=by or _user(), time=time.time(), run=run_id)
    with store.lock("accepting"):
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
            gates = [g for b in job.benchmarks if b.name in names or not names for g in b.gates if g.blocks]
            for gate in gates:
                gate.accepted = acceptance
            if gates:
                _settle(job)
                store.runs.finish(run_id, position, job)
    publish(store)
    return list(dict.fromkeys(names or blocked))


def apply_acceptances(store: Store, result: JobResult) -> None:
    """Give a job that has just ended the acceptances that already hold for it."""
    event = result.run.event if result.run else None
    if event and event.is_watched and (repository := store.repositories.find(event.repository)):
        carry_acceptances(store, store.mirror(repository).git, result)


def carry_acceptances(store: Store, git: Git, result: JobResult) -> None:
    """What was accepted for a commit holds when that is run again, built upon or merged, if it is no worse."""
    if result.run is None or result.base is None:
        return
    head, base = result.run.event.commit.sha, result.base.commit.sha
    for benchmark in result.benchmarks:
        for gate in (gate for gate in benchmark.gates if gate.blocks):
            for sha, old in store.acceptances.recent(result.run, result.partition, benchmark.name, gate.name):
                stays = gate.is_limit and git.is_ancestor(sha, head)  # A limit is not about the base.
                if _no_worse(benchmark, gate, old) and (stays or _arrives(git, sha, base, head)):
                    gate.accepted = old.accepted
                    _settle(result)
                    break


def _settle(job: JobResult) -> None:
    """A job that timed out or was cancelled stays so."""
    if job.error is None:
        job.settle()


def _no_worse(benchmark: Benchmark, gate: Gate, old: Gate) -> bool:
    if gate.value is None or old.value is None:
        return False
    comparison = benchmark.comparison
    if gate.name == "slowdown" and comparison and comparison.interval:
        return comparison.interval[0] <= old.value * (1 + comparison.threshold)
    if gate.min is not None and gate.value < gate.min:
        return gate.value >= old.value
    return gate.value <= old.value * (1 + (comparison.threshold if comparison else DEFAULT_THRESHOLD))


def _arrives(git: Git, sha: str, base: str, head: str) -> bool:
    """Whether `head` brings that commit, or after a squash or rebase its changes, and `base` did not have it."""

    def changes(older: str, newer: str) -> set[str]:
        return set((git.maybe("diff-tree", "-r", "--no-renames", older, newer) or "").splitlines())

    if git.is_ancestor(sha, base):
        return False
    accepted = changes(git.maybe("merge-base", sha, base) or sha, sha)
    return git.is_ancestor(sha, head) or (bool(accepted) and accepted <= changes(base, head))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"
