"""Arrays between the probe and the runner, and what a classifier's mean. numpy is given: it is imported late."""

import json
from typing import Any

TOP = 5


def read_arrays(numpy: Any, path: str) -> dict[str, Any]:
    with numpy.load(path, allow_pickle=False) as arrays:
        names = json.loads(str(arrays["names"]))
        values = [arrays[f"arr_{index}"] for index in range(len(names))]
    return {n: v.astype(object) if v.dtype.kind == "U" else v for n, v in zip(names, values, strict=True)}


def read_feeds(numpy: Any, path: str) -> list[dict[str, Any]]:
    """They are stacked along a new first axis."""
    stacks = read_arrays(numpy, path)
    count = max(map(len, stacks.values()), default=1)
    return [{name: stack[index, ...] for name, stack in stacks.items()} for index in range(count)]


def write_arrays(numpy: Any, path: str, arrays: dict[str, Any]) -> None:
    # Names can hold anything, so the arrays go by position.
    with open(path, "wb") as file:
        numpy.savez(file, *(as_array(numpy, value) for value in arrays.values()), names=json.dumps(list(arrays)))


def as_array(numpy: Any, value: Any) -> Any:
    """A sequence is joined, a map is its values, and an optional output that is absent is empty."""
    if isinstance(value, dict):
        value = numpy.asarray([value[key] for key in sorted(value)])
    elif isinstance(value, list) or value is None:
        parts = [as_array(numpy, part).ravel() for part in value or []]
        value = numpy.concatenate(parts) if parts else numpy.zeros(0)
    return value.astype(str) if value.dtype.kind == "O" else value


def top_classes(numpy: Any, output: Any, batch: int, are_scores: bool) -> list[list[int]]:
    """For each sample its likeliest classes; none if a score is NaN."""
    rows = as_array(numpy, output).reshape(batch, -1)
    if not are_scores:
        return [[int(row[0])] for row in rows]
    scores = rows.astype(numpy.float64)
    ranked = numpy.argsort(-scores, axis=1, kind="stable")[:, :TOP]
    return [[] if bad else top for top, bad in zip(ranked.tolist(), numpy.isnan(scores).any(axis=1), strict=True)]
