"""Seeded inputs that are valid for the model: indices inside their table, masks that let everything through."""

import math
import re
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.models.data.shapes import Declared
from runner.probe import narrow

Array = NDArray[Any]

_FEW_VALUES = 8  # Many values are data, and some size or other is computed from any data.
_USE_CACHE = re.compile(r"use_?(kv_?)?cache")


def generate(entry: Declared, shape: list[int], *, has_cache: bool = False) -> tuple[Array, str | None]:
    """Return an input's values, and a note if the choice may matter. `has_cache` tells if a decoder's is not empty."""
    name, node = entry.name.lower(), entry.uses.branches
    if entry.dtype == "bool" and _USE_CACHE.search(name):  # A merged decoder's branch follows from its cache.
        return np.full(shape, has_cache), f'The input "{entry.name}" was set to {str(has_cache).lower()}.'
    is_mask = "mask" in name and len(shape) > 1 and (math.prod(shape) > 1 or "att" in name)
    if node and not is_mask and 0 < math.prod(shape) <= _FEW_VALUES:
        raise _not_guessed(entry, f"pick the branch of {node}")
    values, note = _values(entry, shape)
    if node and not is_mask and values.size:
        note = f'The generated values of "{entry.name}" pick the branch of {node}. Real "inputs" may take another.'
    return with_keys(values, entry), note


def with_keys(values: Array, entry: Declared) -> Array:
    """Return a map's values as (key, value) records, and any other input's as they are."""
    return np.asarray(np.rec.fromarrays([entry.keys, values])) if entry.keys else values


def integer_range(entry: Declared) -> tuple[int, int]:
    """Return the lowest and highest value of an integer input."""
    if entry.dtype in narrow.BITS:
        return narrow.integer_range(entry.dtype)
    return int(np.iinfo(entry.dtype).min), int(np.iinfo(entry.dtype).max)


def _not_guessed(entry: Declared, what_they_do: str) -> InputError:
    return InputError(
        f'the values of input "{entry.name}" {what_they_do}, '
        'so made-up ones would time something else. Give real values with "inputs" (or --inputs).'
    )


def _values(entry: Declared, shape: list[int]) -> tuple[Array, str | None]:
    """The seed is the input's name in the head."""
    random = np.random.default_rng(zlib.crc32((entry.twin or entry).name.encode()))
    if entry.dtype == "string":
        return np.full(shape, "daisy"), f'The text input "{entry.name}" was filled with one word.'
    dtype = numpy_type(entry)
    name = entry.name.lower()
    if dtype.kind == "b":
        value = "cache" not in name
        note = None if "mask" in name else f'The input "{entry.name}" was set to {str(value).lower()}.'
        return np.full(shape, value), note
    if "mask" in name and (dtype.kind != "f" or "att" in name):
        return np.ones(shape, dtype), None
    few = math.prod(shape) <= _FEW_VALUES
    if steered := entry.uses.steers_indirectly if few else dtype.kind != "f" and entry.uses.steers:
        raise _not_guessed(entry, f"decide how much work {steered} does")
    rows = entry.uses.rows
    if "position" in name and dtype.kind != "f" and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (rows or max(shape[-1], 1)), shape).astype(dtype), None
    if rows is not None:
        limit = rows if dtype.kind == "f" else min(rows, integer_range(entry)[1] + 1)
        return random.integers(0, max(limit, 1), shape).astype(dtype), None
    if dtype.kind == "f":
        return np.asarray(random.random(shape, np.float32), dtype), None
    if dtype.itemsize == 1:
        return random.integers(*integer_range(entry), shape, dtype, endpoint=True), None
    filler = 0 if entry.uses.is_index else 1
    note = f'The valid values of the integer input "{entry.name}" are not known, so it was filled with {filler}.'
    return np.full(shape, filler, dtype), note


def numpy_type(entry: Declared) -> np.dtype[Any]:
    if entry.dtype in narrow.BITS:
        return np.dtype(narrow.wider_type(entry.dtype))
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", entry.dtype):
        raise InputError(
            f'input "{entry.name}" is {entry.dtype}, which cannot be fed from Python. '
            "Export the model with a float32 input and a Cast."
        )
    return np.dtype(entry.dtype)
