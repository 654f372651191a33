"""Keeping the pages of each benchmark's history in step with the store."""

from collections.abc import Iterable

from runner.report.history_view import HistoryView
from runner.report.site import DEPTHS_PER_PART, Site
from runner.results.history import Series, series_of
from runner.results.run import JobResult
from runner.service.trends import trend_of
from runner.stats.trend import LEVEL_POINTS
from runner.store.store import Store

LATEST_POINTS = 100


def write_histories_of(store: Store, site: Site, jobs: Iterable[JobResult]) -> None:
    changed: dict[str, tuple[Series, set[int]]] = {}
    for job in jobs:
        for series in filter(None, (series_of(job, benchmark) for benchmark in job.benchmarks)):
            depth = job.run.event.commit.depth if job.run else 0
            changed.setdefault(series.name, (series, set()))[1].add(depth // DEPTHS_PER_PART)
    for series, parts in changed.values():
        write_history(store, site, series, parts)


def write_history(store: Store, site: Site, series: Series, only_parts: set[int] | None = None) -> None:
    """Older points are on pages by their commit's depth, so a new or backfilled one changes only its own."""
    history = store.history
    parts, points = history.parts(series, DEPTHS_PER_PART), history.latest(series, LATEST_POINTS + 1)
    view = HistoryView(series, *trend_of(store, series, points[-LATEST_POINTS:]))
    site.write_history(view, None, parts if len(points) > LATEST_POINTS else [])
    for part in parts if only_parts is None else only_parts:
        first = part * DEPTHS_PER_PART
        points = history.latest(series, LEVEL_POINTS, below_depth=first)  # So that a step at the edge is seen.
        points += history.latest(series, 2 * DEPTHS_PER_PART, from_depth=first, below_depth=first + DEPTHS_PER_PART)
        site.write_history(HistoryView(series, *trend_of(store, series, points)), part, [])
