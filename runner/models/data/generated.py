"""Seeded inputs that are valid for the model: indices inside their table, masks that let everything through."""

import math
import re
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.models.data.shapes import Declared

Array = NDArray[Any]

_FEW_VALUES = 8


def generate(entry: Declared, shape: list[int]) -> tuple[Array, str | None]:
    """Return an input's values, and a note if the choice may matter. The seed is the input's name in the head."""
    random = np.random.default_rng(zlib.crc32((entry.twin or entry).name.encode()))
    if entry.dtype == "string":
        return np.full(shape, "daisy"), f'The text input "{entry.name}" was filled with one word.'
    dtype = numpy_type(entry)
    name = entry.name.lower()
    if dtype.kind == "b":
        value = "cache" not in name  # With an empty cache, a merged decoder must take its other branch.
        note = None if "mask" in name else f'The input "{entry.name}" was set to {str(value).lower()}.'
        return np.full(shape, value), note
    if "mask" in name and (dtype.kind != "f" or "att" in name):
        return np.ones(shape, dtype), None
    few = math.prod(shape) <= _FEW_VALUES  # Many values are data, and some size or other is computed from any data.
    if steered := entry.uses.steers_indirectly if few else dtype.kind != "f" and entry.uses.steers:
        raise InputError(
            f'the values of input "{entry.name}" decide how much work {steered} does, '
            'so made-up ones would time something else. Give real values with "inputs" (or --inputs).'
        )
    rows = entry.uses.rows
    if "position" in name and dtype.kind != "f" and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (rows or max(shape[-1], 1)), shape).astype(dtype), None
    if rows is not None:
        limit = rows if dtype.kind == "f" else min(rows, int(np.iinfo(dtype).max) + 1)
        return random.integers(0, max(limit, 1), shape).astype(dtype), None
    if dtype.kind == "f":
        return np.asarray(random.random(shape, np.float32), dtype), None
    if dtype.itemsize == 1:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True), None
    filler = 0 if entry.uses.is_index else 1
    note = f'The valid values of the integer input "{entry.name}" are not known, so it was filled with {filler}.'
    return np.full(shape, filler, dtype), note


def numpy_type(entry: Declared) -> np.dtype[Any]:
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", entry.dtype):
        raise InputError(
            f'input "{entry.name}" is {entry.dtype}, which cannot be fed from Python. '
            "Export the model with a float32 input and a Cast."
        )
    return np.dtype(entry.dtype)
