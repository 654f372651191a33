"""A benchmark's `limits`, with quantities as people type them."""

import math
import re
from typing import Any

from runner.documents.problems import Key
from runner.documents.reading import Document
from runner.errors import did_you_mean, listed
from runner.workflow.spec import Limit

UNITS = {"latency": "s", "memory": "B", "macs": "", "size": "B", "offloaded": "share"}
_MODEL_ONLY = ("macs", "size", "offloaded")
_LATER = {"accuracy_drop": "accuracy was not measured"}

_PREFIXES = {prefix: 1000.0**power for power, prefix in enumerate(["", "k", "m", "g", "t"])}
_SCALES = {
    "s": {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9, "min": 60},
    "B": _PREFIXES
    | {f"{prefix}b": scale for prefix, scale in _PREFIXES.items()}
    | {f"{prefix}ib": 1024.0**power for power, prefix in enumerate("kmgt", start=1)},
    "": {prefix + word: scale for prefix, scale in _PREFIXES.items() for word in ("", "mac", "macs")},
    "share": {"": 1, "%": 0.01},
}
_EXAMPLES = {"s": "15ms", "B": "200MB", "": "350M", "share": "0.9 or 90%"}


def parse_limits(
    document: Document, key: Key, given: dict[str, Any], *, model: bool
) -> tuple[dict[str, Limit], list[str]]:
    """The limits that are checked, and a note for each that is not."""
    limits, notes = {}, []
    for written, bounds in given.items():
        name = written.lower()
        if name in _LATER or (name in _MODEL_ONLY and not model):
            notes.append(f'"limits.{name}" is not acted on: {_LATER.get(name, "it applies to models")}.')
        elif name not in UNITS:
            hint = did_you_mean(name, UNITS) or f", which is not checked. Known: {listed(UNITS)}."
            document.report(key, f'unknown limit "{written}"{hint}', "warning", at=(*key, written))
        else:
            values = {end: _quantity(document, (*key, written, end), text, UNITS[name]) for end, text in bounds.items()}
            limit = limits[name] = Limit(**values)
            if not bounds or (limit.min is not None and limit.max is not None and limit.min > limit.max):
                example = _EXAMPLES[UNITS[name]].split()[0]
                document.report((*key, written), f'needs a "max", or a "min" below it. For example: {{max: {example}}}')
    return limits, notes


def _quantity(document: Document, key: Key, text: object, unit: str) -> float | None:
    found = re.fullmatch(r"((?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)", str(text).strip().lower())
    if found and found[2] in _SCALES[unit]:
        value = float(f"{float(found[1].replace('_', '')) * _SCALES[unit][found[2]]:.15g}")
        if math.isfinite(value):
            return value
    document.report(key, f'"{text}" is not a quantity of the right kind. For example: {_EXAMPLES[unit]}')
    return None
