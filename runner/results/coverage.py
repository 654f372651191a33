"""Which of a commit's runs count. A run that checked less never stands in for one that checked more."""

from runner.results.record import UNFINISHED
from runner.results.run import Event, Run


def replaces(later: Run, earlier: Run) -> bool:
    """Whether `later`, a run of the same commit, did the work of `earlier` again."""
    new, old = later.info.event, earlier.info.event
    if later.info.id <= earlier.info.id or later.info.workflow != earlier.info.workflow:
        return False
    if (new.kind, new.ref, new.purpose) != (old.kind, old.ref, old.purpose):
        return False
    if not old.is_watched:
        return _covers(later, earlier)
    # A branch that goes back to a commit may get past no path filter, which says nothing new of that commit.
    is_filtered = new.kind == "push" and later.status == "skipped" and earlier.status not in ("skipped", "cancelled")
    return new.is_watched and not is_filtered


def deciding(runs: list[Run]) -> list[Run]:
    """Those of a commit's runs that give it its status.

    Somebody's own try, perhaps with other data, does not change what a push or pull request found.
    """
    if watched := [run for run in runs if run.info.event.is_watched]:
        return watched
    runs = [run for run in runs if run.info.event.purpose != "bisect"] or runs
    return [run for run in runs if not any(_covers(other, run) and not _attempts(run, other) for other in runs)]


def _covers(run: Run, other: Run) -> bool:
    return run.status not in (*UNFINISHED, "skipped") and _attempts(run, other)


def _attempts(run: Run, other: Run) -> bool:
    """Whether `run` set out to check all that `other` did, and was not cancelled."""
    ours, theirs = run.info.event, other.info.event
    return (
        run.info.workflow == other.info.workflow
        and ours.purpose != "bisect"  # Each step has its own benchmarks, base and threshold.
        and ours.purpose in (None, theirs.purpose)  # A backfill has no gates.
        and ours.tags.items() <= theirs.tags.items()
        and _gated_base(theirs) in (None, _gated_base(ours))
        and {job.partition for job in other.jobs} - {""} <= {job.partition for job in run.jobs}
        and all(job.status != "cancelled" for job in run.jobs)
    )


def _gated_base(event: Event) -> str | None:
    """Equal for two events whose gates look at the same base; None if they look at none."""
    return event.given_base or (None if event.kind == "manual" else event.kind)
