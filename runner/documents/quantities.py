"""Times, sizes, counts and shares as people type them."""

import math
import re

from runner.documents.problems import Key
from runner.documents.reading import Document

_NUMBER = r"(?>(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_PREFIXES = {prefix: 1000.0**power for power, prefix in enumerate(["", "k", "m", "g", "t"])}
_SCALES: dict[str, dict[str, float]] = {
    "s": {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9, "min": 60},
    "B": _PREFIXES
    | {f"{prefix}b": scale for prefix, scale in _PREFIXES.items()}
    | {f"{prefix}ib": 1024.0**power for power, prefix in enumerate("kmgt", start=1)},
    "": {prefix + word: scale for prefix, scale in _PREFIXES.items() for word in ("", "mac", "macs")},
    "J": {"": 1, "j": 1, "joules": 1, "mj": 1e-3, "uj": 1e-6, "µj": 1e-6, "μj": 1e-6, "kj": 1e3},
    "dB": {"": 1, "db": 1},
    "share": {"": 1, "%": 0.01},
}
_SCALES["B/s"] = {f"{name}/s" if name.endswith("b") else name: scale for name, scale in _SCALES["B"].items()}
EXAMPLES = {"J": "20mJ", "B/s": "2GB/s", "s": "15ms", "B": "200MB", "": "350M", "dB": "25dB", "share": "0.9 or 90%"}


def quantity(document: Document, key: Key, text: object, unit: str) -> float | None:
    value = read_quantity(text, unit)
    if value is None:
        document.report(key, f'"{text}" is not a quantity of the right kind. For example: {EXAMPLES[unit]}')
    return value


def is_bare(text: str) -> bool:
    """Return whether a text is a number with no unit or prefix."""
    return re.fullmatch(_NUMBER, text.strip().lower()) is not None


def read_quantity(text: object, unit: str) -> float | None:
    found = re.fullmatch(rf"({_NUMBER})\s*(\S*)", str(text).strip().lower())
    if not found or found[2] not in _SCALES[unit]:
        return None
    value = float(f"{float(found[1].replace('_', '')) * _SCALES[unit][found[2]]:.15g}")
    return value if math.isfinite(value) else None


def scale_of(written: str, unit: str) -> float | None:
    """Return the factor from the unit `written` to `unit`: 0.001 for ms and s. Return None for another kind of unit."""
    return _SCALES[unit].get(written.strip().lower()) if written.strip() else None
