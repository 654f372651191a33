"""A benchmark's history as its branch now is."""

from runner.results.history import Point, Series, entry_of, rename_of
from runner.results.run import JobResult
from runner.stats.trend import CREEP_COMMITS, LEVEL_POINTS, Trend
from runner.store.store import Store
from runner.workflow.spec import DEFAULT_THRESHOLD


def trend_of(store: Store, series: Series, points: list[Point]) -> tuple[Trend, list[Point]]:
    """Also returns the points that a force push took off the branch. Without a mirror, none is known to be."""
    watched = store.repositories.find(series.repository)
    mirror = store.mirror(watched) if watched else None
    gone = mirror.not_on(series.branch, [point.sha for point in points]) if mirror and points else set()
    kept = [point for point in points if point.sha not in gone]
    threshold = next((point.threshold for point in reversed(kept) if point.threshold), DEFAULT_THRESHOLD)
    return Trend(kept, threshold), [point for point in points if point.sha in gone]


def notice_creep(store: Store, result: JobResult) -> None:
    for benchmark in result.benchmarks:
        if entry := entry_of(result, benchmark):
            series, point = entry
            rename = rename_of(result, benchmark)  # The index learns of it only when the result is stored.
            until_now = series.before(rename) if rename else series
            past = store.history.latest(until_now, CREEP_COMMITS + LEVEL_POINTS, below_depth=point.depth)
            trend, _ = trend_of(store, series, [*past, point])
            if trend.points and trend.points[-1] is point and trend.still_creeping():
                benchmark.creep = trend.creep()
