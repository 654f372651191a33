"""A benchmark's `limits`, with quantities as people type them."""

from typing import Any

from runner.documents.problems import Key
from runner.documents.quantities import EXAMPLES, quantity, read_quantity
from runner.documents.reading import Document
from runner.errors import did_you_mean, listed
from runner.workflow.metrics import ASKED_FOR, usual_name
from runner.workflow.spec import OF_CORRECTNESS, UNITS, Limit

_MODEL_ONLY = ("macs", "size", "offloaded", *OF_CORRECTNESS)


def parse_limits(
    document: Document, key: Key, section: dict[str, Any], metrics: dict[str, str], *, custom: bool
) -> tuple[dict[str, Limit], list[str]]:
    """The limits that are checked, and a note for each that is not. `metrics` are the units of those it may get."""
    limits, notes, units = {}, [], UNITS | metrics
    for written, bounds in section.get("limits", {}).items():
        name = written.lower() if written.lower() in UNITS else usual_name(written)
        if custom and (name in _MODEL_ONLY or name not in units):
            limits[usual_name(written)] = _limit(document, (*key, written), bounds, _unit_written(bounds))
        elif name in _MODEL_ONLY and "model" not in section:
            notes.append(f'"limits.{name}" is not acted on: it applies to models.')
        elif name in ("accuracy", "accuracy_drop") and "labels" not in section:
            notes.append(f'"limits.{name}" is not acted on: it needs "inputs" and "labels".')
        elif name in ASKED_FOR and name not in units:
            document.report((*key, written), f'is not measured. Add "{name}" to "metrics".')
        elif name not in units:
            hint = did_you_mean(name, units) or f", which is not checked. Known: {listed(units, 12)}."
            document.report(key, f'unknown limit "{written}"{hint}', "warning", at=(*key, written))
        else:
            limits[name] = _limit(document, (*key, written), bounds, units[name])
    return limits, notes


def _limit(document: Document, key: Key, bounds: dict[str, Any], unit: str | None) -> Limit:
    def bound(end: str) -> float | None:
        if end not in bounds:
            return None
        text = str(bounds[end]).strip().removesuffix("%" * (unit is None))
        sign = -1 if unit is None and text.startswith("-") else 1
        value = quantity(document, (*key, end), text[sign < 0 :], unit or "")
        return value and sign * value

    limit = Limit(min=bound("min"), max=bound("max"), unit=unit)
    if not bounds or (limit.min is not None and limit.max is not None and limit.min > limit.max):
        example = EXAMPLES[unit or ""].split()[0]
        document.report(key, f'needs a "max", or a "min" below it. For example: {{max: {example}}}')
    if unit == "share" and max(limit.min or 0, limit.max or 0) > 1:
        document.report(key, "is a share, so it is at most 1. For one point write 0.01 or 1%.")
    return limit


def _unit_written(bounds: dict[str, Any]) -> str | None:
    texts = [text for text in bounds.values() if read_quantity(text, "") is None]
    fitting = (unit for unit in ("s", "B", "J", "B/s") if all(read_quantity(text, unit) is not None for text in texts))
    return next(fitting, None) if texts else None
