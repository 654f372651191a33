"""Runs arranged for the lists of commits and pull requests."""

from collections import defaultdict
from dataclasses import dataclass

from runner.report import wording
from runner.results.history import Series
from runner.results.record import Status, overall
from runner.results.run import Event, Headline, Run


@dataclass(frozen=True)
class Entry:
    """The runs of one commit that no later run replaced, newest first."""

    runs: list[Run]

    @property
    def event(self) -> Event:
        return self.runs[0].info.event

    @property
    def deciding(self) -> list[Run]:
        """Somebody's own try, perhaps with other data, does not change what a push or pull request found."""
        return [run for run in self.runs if run.info.event.is_watched] or self.runs

    @property
    def status(self) -> Status:
        return overall([run.status for run in self.deciding])

    @property
    def events(self) -> list[str]:
        return list(dict.fromkeys(wording.event_title(run.info.event) for run in reversed(self.runs)))

    @property
    def headlines(self) -> list[tuple[str, Headline]]:
        jobs = [job for run in reversed(self.deciding) for job in run.jobs]
        several = len({job.partition for job in jobs}) > 1
        named = {f"{h.name} on {job.partition}" if several else h.name: h for job in jobs for h in job.headlines}
        return sorted(named.items(), key=lambda item: item[1].verdict not in ("slower", "faster"))[:3]

    @property
    def error(self) -> str:
        errors = (job.error for run in self.deciding for job in run.jobs if job.error)
        return wording.first_line(next(errors, ""))


def by_commit(runs: list[Run]) -> list[Entry]:
    """Newest commit first; a retry does not move its commit up."""
    pages: dict[str, list[Run]] = {run.page: [] for run in reversed(runs)}
    for run in runs:
        if not run.replaced:
            pages[run.page].append(run)
    return [Entry(group) for group in reversed(pages.values())]


def by_pull_request(runs: list[Run]) -> list[Entry]:
    """The latest commit of each pull request."""
    pulls = defaultdict(list)
    for run in runs:
        if run.info.event.pull_request is not None:
            pulls[run.info.event.pull_request].append(run)
    return [by_commit(group)[0] for group in pulls.values()]


def by_branch(series: list[Series]) -> dict[str, list[tuple[str, Series]]]:
    """Each with a label that tells it from the others."""
    partitions, workflows = {each.partition for each in series}, {each.workflow for each in series}
    branches: dict[str, list[tuple[str, Series]]] = {each.branch: [] for each in series}
    for each in sorted(series, key=lambda each: (each.workflow, each.benchmark, each.partition)):
        label = each.benchmark + f" on {each.partition}" * (len(partitions) > 1)
        branches[each.branch].append((label + f" ({each.workflow.rpartition('/')[2]})" * (len(workflows) > 1), each))
    return branches
