"""The values that a model is timed on: the user's where given, generated for the rest."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from runner.errors import InputError, listed
from runner.models.exchange import ARRAY_SUFFIXES, IMAGE_SUFFIXES
from runner.models.generating import Array, generate
from runner.models.graph import Graph
from runner.models.input_files import fit, read_inputs
from runner.models.shapes import Declared, Given, choose_shapes
from runner.probe.arrays import write_arrays
from runner.results.model import Tensor
from runner.workflow.spec import Inputs


def make_feed(
    declared: list[Declared],
    graph: Graph,
    shapes: Given,
    recipe: Inputs | None,
    files: Mapping[str, str],
    *,
    of_samples: bool = False,
) -> tuple[dict[str, Array], list[str]]:
    """An array for each input, and notes. A set `of_samples` is never taken for one large batch."""
    notes: list[str] = []
    feed = _real(declared, shapes, recipe, files, notes, 1 if of_samples else None) if recipe else {}
    chosen, defaults = choose_shapes(declared, {**shapes, **{name: list(array.shape) for name, array in feed.items()}})
    notes += defaults
    missing = [entry for entry in declared if entry.name not in feed]
    if recipe and missing:
        notes.append(f"{recipe.path} has no values for {listed(entry.name for entry in missing)}; they were generated.")
    for entry in missing:
        feed[entry.name], note = generate(entry, chosen[entry.name], graph)
        notes += [note] if note else []
    if feed and not any(array.size for array in feed.values()):
        empty = listed(f'"{name}" is {list(array.shape)}' for name, array in feed.items())
        raise InputError(f'every input is empty ({empty}), so there is nothing to time. Check "shapes" and "inputs".')
    return {entry.name: feed[entry.name] for entry in declared}, notes


def write_feed(feed: Mapping[str, Array], file: Path) -> list[Tensor]:
    write_arrays(np, str(file), dict(feed))
    return [Tensor(name, "string" if a.dtype.kind == "U" else a.dtype.name, list(a.shape)) for name, a in feed.items()]


def digest(feed: Mapping[str, Array]) -> list[str]:
    """A hash of each input's values, whatever its name or place."""

    def plain(array: Array) -> Array:
        """A model that was only converted to float16 or int32 is fed the same values, as far as it can hold them."""
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(array, {"f": np.float16, "i": np.int64}.get(array.dtype.kind))

    return sorted(hashlib.sha256(plain(array).data).hexdigest() for array in feed.values())


def _real(
    declared: list[Declared],
    shapes: Given,
    recipe: Inputs,
    files: Mapping[str, str],
    notes: list[str],
    batch: int | None,
) -> dict[str, Array]:
    first = next(iter(files.values())).lower()
    if first.endswith(IMAGE_SUFFIXES):
        from runner.models.images import read_images

        arrays = read_images(files, recipe, declared, shapes, notes)
    elif first.endswith(ARRAY_SUFFIXES):
        arrays = read_inputs(files, declared, notes)
        if recipe != Inputs(path=recipe.path):
            notes.append('Of "inputs", only "path" is acted on: the other keys apply to images, not to arrays.')
    else:
        raise InputError(f"inputs: {recipe.path} must be a .npz, .npy or .pb file, an image, or a folder of those.")
    feed = {e.name: fit(arrays[e.name], e, _batch(e, shapes) or batch, notes) for e in declared if e.name in arrays}
    for entry in (entry for entry in declared if entry.name in feed):
        actual = list(feed[entry.name].shape)
        sizes = {
            entry.name: actual,
            **{d: s for d, s in zip(entry.dims or [], actual, strict=False) if isinstance(d, str)},
        }
        for name in sizes.keys() & shapes.keys():
            if shapes[name] not in (sizes[name], actual[0] if len(actual) == 1 else None):
                raise InputError(f'"shapes" sets {name} to {shapes[name]}, but in {recipe.path} it is {sizes[name]}.')
    return feed


def _batch(entry: Declared, shapes: Given) -> int | None:
    """The size that `shapes` asks of the first axis."""
    given = shapes.get(entry.name, shapes.get(str(entry.dims[0])) if entry.dims else None)
    return next(iter(given), None) if isinstance(given, list) else given
