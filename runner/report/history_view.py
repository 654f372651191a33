"""A stretch of a benchmark's history arranged for its page."""

import functools
from dataclasses import dataclass

from runner.report import units, verdicts
from runner.results.history import Point, Series
from runner.stats.trend import Trend


@dataclass(frozen=True)
class Row:
    point: Point
    step: float | None
    marks: list[str]

    @property
    def remarks(self) -> list[str]:
        return [
            *([f"step: {verdicts.amount(self.step)}"] if self.step else []),
            *(f"the gate on {name} tripped" for name in self.point.tripped),
            *(f"{mark} changed" for mark in self.marks),
            *([f"creep: {verdicts.amount(self.point.creep.ratio)}"] if self.point.creep else []),
        ]


class HistoryView:
    def __init__(self, series: Series, trend: Trend, dropped: list[Point]) -> None:
        """`dropped` are the points that a force push took off the branch."""
        self.series, self.dropped = series, dropped
        self._trend = trend
        steps = trend.steps()
        self.rows = [Row(point, steps.get(at), trend.marks(at)) for at, point in enumerate(trend.points)]
        self.creep = trend.creep()

    @property
    def layers(self) -> list[str]:
        """The newest commit's, slowest first; then those that only older ones had."""
        slowest_first = (sorted(row.point.layers.items(), key=lambda item: -item[1]) for row in reversed(self.rows))
        return list(dict.fromkeys(name for layers in slowest_first for name, _ in layers))

    @functools.cached_property
    def metrics(self) -> dict[str, str]:
        """Each with the unit that it had last."""
        return {name: unit for row in self.rows for name, (_, unit) in row.point.metrics.items()}

    def values(self, row: Row) -> list[float | None]:
        found = ((row.point.metrics.get(name), unit) for name, unit in self.metrics.items())
        return [own[0] if own and own[1] == unit else None for own, unit in found]

    @property
    def answer(self) -> str:
        if not self.rows:
            return "has no measured commit that is still on this branch."
        among = f"the {units.count(len(self.rows), 'commit')} shown"
        steps = [row for row in self.rows if row.step]
        found = f"There is no lasting step in {among}"
        if steps:
            last = f"{verdicts.amount(steps[-1].step)} at {steps[-1].point.sha[:10]}"
            found = f"{units.count(len(steps), 'step')} in {among}, {'the last ' * (len(steps) > 1)}{last}"
        newest = self.rows[-1].point
        return f"took {units.latency(newest.seconds, newest.estimated)} at {newest.sha[:10]}. {found}."

    def page_data(self) -> dict[str, object]:
        """A layer's times are in µs and start at its first commit, which keeps the page small."""
        commits = [
            {
                "sha": row.point.sha,
                "subject": row.point.subject,
                "seconds": float(f"{row.point.seconds:.4g}"),
                "level": float(f"{level:.4g}"),
                "step": row.step and units.signed(row.step),
                "marks": row.marks,
                "metrics": self.values(row),
                "remarks": row.remarks,
            }
            for row, level in zip(self.rows, self._trend.levels(), strict=True)
        ]
        times: dict[str, dict[int, float]] = {name: {} for name in self.layers}
        for at, row in enumerate(self.rows):
            for name, seconds in row.point.layers.items():
                times[name][at] = round(seconds * 1e6) if seconds >= 1e-4 else round(seconds * 1e6, 1)
        spans = [[min(own), [own.get(at) for at in range(min(own), max(own) + 1)]] for own in times.values()]
        return {"commits": commits, "spans": spans, "units": list(self.metrics.values())}
