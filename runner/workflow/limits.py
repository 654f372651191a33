"""A benchmark's `limits`, with quantities as people type them."""

from typing import Any

from runner.documents.problems import Key
from runner.documents.quantities import EXAMPLES, quantity
from runner.documents.reading import Document
from runner.errors import did_you_mean, listed
from runner.workflow.spec import OF_CORRECTNESS, UNITS, Limit

_MODEL_ONLY = ("macs", "size", "offloaded", *OF_CORRECTNESS)


def parse_limits(
    document: Document, key: Key, given: dict[str, Any], *, model: bool, labelled: bool
) -> tuple[dict[str, Limit], list[str]]:
    """The limits that are checked, and a note for each that is not."""
    limits, notes = {}, []
    for written, bounds in given.items():
        name = written.lower()
        if name in _MODEL_ONLY and not model:
            notes.append(f'"limits.{name}" is not acted on: it applies to models.')
        elif name in ("accuracy", "accuracy_drop") and not labelled:
            notes.append(f'"limits.{name}" is not acted on: it needs "inputs" and "labels".')
        elif name not in UNITS:
            hint = did_you_mean(name, UNITS) or f", which is not checked. Known: {listed(UNITS)}."
            document.report(key, f'unknown limit "{written}"{hint}', "warning", at=(*key, written))
        else:
            values = {end: quantity(document, (*key, written, end), text, UNITS[name]) for end, text in bounds.items()}
            limit = limits[name] = Limit(**values)
            if not bounds or (limit.min is not None and limit.max is not None and limit.min > limit.max):
                example = EXAMPLES[UNITS[name]].split()[0]
                document.report((*key, written), f'needs a "max", or a "min" below it. For example: {{max: {example}}}')
            if UNITS[name] == "share" and max(limit.min or 0, limit.max or 0) > 1:
                document.report((*key, written), "is a share, so it is at most 1. For one point write 0.01 or 1%.")
    return limits, notes
