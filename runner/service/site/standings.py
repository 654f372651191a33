"""How each benchmark of a branch fares at its tip, and what it is called there."""

import functools
from collections import defaultdict

from runner.results.history import Series, Standing, branch_of, standing_in
from runner.results.record import UNFINISHED
from runner.results.run import JobResult, Run
from runner.service.site.tips import Tips
from runner.store.mirror import HEADS
from runner.store.store import Store


class Standings:
    def __init__(self, store: Store, name: str, branch: str) -> None:
        self._store, self._name, self._branch = store, name, branch
        self._tip = Tips(store, name, store.repositories.find(name), with_tries=False).of_branch(branch)
        self._jobs = functools.cache(self._ended_jobs)
        stored = store.history.on_branch(name, branch)
        self.series = {each.name: each for each in (*(f for own in stored for f in own.former), *stored)}
        """By their names, former ones too."""
        self._renamed_to: dict[str, list[tuple[int, Series]]] = defaultdict(list)
        for series in stored:
            for rename in series.renames:
                self._renamed_to[series.before(rename).name].append((rename.depth, series))

    def of(self, series: Series) -> Standing | None:
        """None if no result tells, as while the only run is under way."""
        jobs = self._jobs(series.workflow, series.partition)
        if jobs is None:
            return Standing(outcome="gone")
        found = [(job.run.event, own) for job in jobs if job.run and (own := standing_in(job, series.benchmark))]
        # A backfill has no gates and a scheduled run may have no base, so neither clears what a push found.
        found.sort(key=lambda one: one[0].kind == "schedule")
        found.sort(key=lambda one: (not one[0].is_watched, not one[1].is_failure, one[1].point is None))
        return min((own for _, own in found), key=lambda own: own.outcome == "gone" and not own.named, default=None)

    def current(self, series: Series) -> Series:
        """What a series is called at the tip. A name that is in use again, as after a force push, is its own."""

        def likelihood(candidate: Series) -> tuple[bool, int]:
            standing = self.of(candidate)
            return bool(standing and standing.named), max((rename.depth for rename in candidate.renames), default=0)

        if not (renames := self._renamed_to.get(series.name)):
            return series
        own = self.of(series)
        if own and own.named and own.depth >= max(depth for depth, _ in renames):
            return series
        return max(self.later_names(series), key=likelihood)

    def later_names(self, series: Series) -> list[Series]:
        """The series itself, and all that continue it."""
        found = [self.series.get(series.name, series)]
        for each in found:  # It grows meanwhile.
            found += [later for _, later in self._renamed_to.get(each.name, []) if later not in found]
        return found

    def _ended_jobs(self, workflow: str, partition: str) -> list[JobResult] | None:
        """Those that stand for the tip or, while they are under way, the last before. None if the tip has none."""

        def jobs_of(runs: list[Run]) -> list[tuple[Run, int]]:
            own = [run for run in runs if run.info.workflow == workflow and branch_of(run.info.event) == self._branch]
            return [(run, at) for run in own for at, job in enumerate(run.jobs) if job.partition in (partition, "")]

        def ended(jobs: list[tuple[Run, int]]) -> list[tuple[Run, int]]:
            return [(run, at) for run, at in jobs if run.jobs[at].status not in (*UNFINISHED, "skipped")]

        if self._tip is None:
            return []
        if not (jobs := jobs_of(self._tip.runs)):
            return None
        runs, chosen = self._store.runs, ended(jobs)
        if not chosen and (page := runs.last_ended(self._name, HEADS + self._branch, workflow, partition)):
            oldest_first = reversed(ended(jobs_of(runs.on_page(self._name, page))))
            chosen = list({run.info.event.kind: (run, at) for run, at in oldest_first}.values())
        return [self._store.results.of(run).jobs[at] for run, at in chosen]


def without_former_names(store: Store, name: str, listed: list[Series]) -> list[Series]:
    branches = {series.branch for series in listed if series.renames}
    standings = {branch: Standings(store, name, branch) for branch in branches}
    return [each for each in listed if each.branch not in branches or standings[each.branch].current(each) == each]
