"""A benchmark's latest time on a branch, as a small picture."""

from dataclasses import dataclass

from runner.errors import one_line
from runner.report import units, verdicts
from runner.results.history import Point

_COLOURS = {"slower": "#b8261e", "faster": "#14733b"}
_NEUTRAL, _UNKNOWN = "#1d5bc4", "#6b7585"
LONGEST_LABEL = 40


@dataclass(frozen=True)
class Badge:
    label: str
    value: str
    colour: str

    @classmethod
    def of(cls, benchmark: str, point: Point | None) -> "Badge":
        label = one_line(benchmark, LONGEST_LABEL)  # XML has no control characters.
        if point is None:
            return cls(label, "not measured", _UNKNOWN)
        change = f", {verdicts.amount(point.ratio)}" if point.verdict in _COLOURS else ""
        time = units.latency(point.seconds, point.estimated)
        return cls(label, time + change, _COLOURS.get(point.verdict or "", _NEUTRAL))

    @property
    def widths(self) -> tuple[int, int]:
        """Estimates, in pixels. The text is fitted to them, since the reader's font is not known."""
        return _width(self.label), _width(self.value)


def _width(text: str) -> int:
    return round(sum(11 if c > "\u2e7f" or c in "mwMW%" else 3.6 if c in " .,:/ijlftr-" else 6.8 for c in text))
