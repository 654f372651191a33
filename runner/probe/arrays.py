"""Files of arrays, which pass between the probe and the analysis process."""

import json
from collections.abc import Iterable
from typing import Any


def read_arrays(path: str) -> dict[str, Any]:
    import numpy

    with numpy.load(path, allow_pickle=False) as arrays:
        names = json.loads(str(arrays["names"]))
        values = [arrays[f"arr_{index}"] for index in range(len(names))]
    return {n: v.astype(object) if v.dtype.kind == "U" else v for n, v in zip(names, values, strict=True)}


def read_feeds(path: str) -> list[dict[str, Any]]:
    """Read feeds that are stacked along a new first axis."""
    stacks = read_arrays(path)
    count = max(map(len, stacks.values()), default=1)
    return [{name: stack[index, ...] for name, stack in stacks.items()} for index in range(count)]


def write_arrays(path: str, arrays: dict[str, Any]) -> None:
    import numpy

    # Names can hold anything, so the arrays go by position.
    with open(path, "wb") as file:
        numpy.savez(file, *map(as_array, arrays.values()), names=json.dumps(list(arrays)))


def write_outputs(path: str, outputs: Iterable[dict[str, Any]]) -> None:
    """Write the outputs of several feeds. They are not stacked, since their shapes may differ."""
    write_arrays(path, {f"{at} {name}": value for at, each in enumerate(outputs) for name, value in each.items()})


def read_outputs(path: str) -> list[dict[str, Any]]:
    feeds: dict[str, dict[str, Any]] = {}
    for key, value in read_arrays(path).items():
        number, _, name = key.partition(" ")
        feeds.setdefault(number, {})[name] = as_array(value)
    return list(feeds.values())


def as_array(value: Any) -> Any:
    """Make an output an array. A sequence is joined, a map gives its values, and an absent output is empty."""
    import numpy

    if isinstance(value, dict):
        value = numpy.asarray([value[key] for key in sorted(value)])
    elif isinstance(value, list) or value is None:
        parts = [as_array(part).ravel() for part in value or []]
        value = numpy.concatenate(parts) if parts else numpy.zeros(0)
    return value.astype(str) if value.dtype.kind == "O" else value
