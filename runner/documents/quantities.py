"""Times, sizes, counts and shares as people type them."""

import math
import re

from runner.documents.problems import Key
from runner.documents.reading import Document

_PREFIXES = {prefix: 1000.0**power for power, prefix in enumerate(["", "k", "m", "g", "t"])}
_SCALES: dict[str, dict[str, float]] = {
    "s": {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9, "min": 60},
    "B": _PREFIXES
    | {f"{prefix}b": scale for prefix, scale in _PREFIXES.items()}
    | {f"{prefix}ib": 1024.0**power for power, prefix in enumerate("kmgt", start=1)},
    "": {prefix + word: scale for prefix, scale in _PREFIXES.items() for word in ("", "mac", "macs")},
    "dB": {"": 1, "db": 1},
    "share": {"": 1, "%": 0.01},
}
EXAMPLES = {"s": "15ms", "B": "200MB", "": "350M", "dB": "25dB", "share": "0.9 or 90%"}


def quantity(document: Document, key: Key, text: object, unit: str) -> float | None:
    found = re.fullmatch(r"((?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)", str(text).strip().lower())
    if found and found[2] in _SCALES[unit]:
        value = float(f"{float(found[1].replace('_', '')) * _SCALES[unit][found[2]]:.15g}")
        if math.isfinite(value):
            return value
    document.report(key, f'"{text}" is not a quantity of the right kind. For example: {EXAMPLES[unit]}')
    return None
