"""Turning image files into a model's input."""

import contextlib
import itertools
import re
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from runner.errors import InputError
from runner.models.data.generated import Array, numpy_type
from runner.models.data.shapes import Declared, Given, choose_shapes
from runner.workflow.spec import Inputs

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM", "GIF")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
MAX_SENSOR_BITS = 14
"""Sensors give 8 to 14 bits, which are often saved as they are in a 16-bit file."""


def read_images(
    files: Mapping[str, str], recipe: Inputs, inputs: list[Declared], shapes: Given, notes: list[str]
) -> dict[str, Array]:
    """Make one batch for the model's image input from the first of `files` (copy -> the user's path)."""
    entry = next((entry for entry in inputs if entry.dims and len(entry.dims) == 4), None)
    if entry is None or entry.dims is None:
        raise InputError(f"{recipe.path}: images need an input with four dimensions, and the model has none.")
    last = recipe.layout == "nhwc" if recipe.layout else _likeness(entry.dims[3]) > _likeness(entry.dims[1])
    shape = _shape(entry, last, recipe, shapes, notes)
    count, channels, height, width = (shape[0], shape[3], *shape[1:3]) if last else shape
    if channels not in _MODES:
        raise InputError(f'input "{entry.name}" is {shape}: {channels} channels are no image. Check "layout".')
    chosen = itertools.islice(itertools.cycle(files.items()), count)
    batch = np.stack([_pixels(copy, path, _MODES[channels], (width, height)) for copy, path in chosen])
    if recipe.channels == "bgr" and channels > 1:
        batch = batch[..., [2, 1, 0, 3][:channels]]
    dtype = numpy_type(entry)
    scale = recipe.scale if recipe.scale is not None else 1 / 255 if dtype.kind == "f" else 1
    for name, values in (("mean", recipe.mean), ("std", recipe.std)):
        if len(values) not in (0, 1, channels):
            raise InputError(f"inputs.{name} has {len(values)} values, but the images have {channels} channels.")
    batch = (batch * scale - np.array(recipe.mean or [0])) / np.array(recipe.std or [1])
    batch = batch if dtype.kind == "f" else np.rint(batch)
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= batch.min() <= batch.max() <= np.iinfo(dtype).max:
        raise InputError(
            f'input "{entry.name}" is {dtype.name}, and the pixels go from {batch.min():.0f} to {batch.max():.0f}. '
            'Set "mean" and "scale"; for int8, usually mean: 128 (or --image mean=128).'
        )
    return {entry.name: batch if last else batch.transpose(0, 3, 1, 2)}


def require_known_depth(files: Mapping[str, str], *, has_scale: bool) -> None:
    """Refuse a set whose 16-bit images are all so dark that they may hold fewer bits."""
    peaks: dict[str, int] = {}
    can_scale = True
    for copy, path in files.items():
        with contextlib.suppress(*_UNREADABLE), Image.open(copy, formats=_FORMATS) as image:
            if _white(image, path) == 0xFFFF:
                peaks[path] = int(np.asarray(image).max())
            elif any(re.search(r";16[BLN]|\b65535\b", str(tile[3])) for tile in image.tile):
                # Of 16-bit colour, Pillow keeps only the upper 8 bits.
                peaks[path], can_scale = int(np.asarray(image.convert("RGB")).max()) << 8 | 0xFF, False
            if peaks.get(path, 0) >> MAX_SENSOR_BITS:
                return
    if not any(peaks.values()) or (has_scale and can_scale):
        return
    bits = next(bits for bits in (8, 10, 12, MAX_SENSOR_BITS) if not max(peaks.values()) >> bits)
    factor = 0xFFFF / ((1 << bits) - 1)
    raise InputError(
        f"{next(iter(peaks))} has 16 bits, and no such image of the set uses more than {bits}, so which value is white "
        "is not known. "
        + (
            f'Set "scale": for a float input, --image scale={factor / 255:.5g} if white is {(1 << bits) - 1}, or '
            f"scale={1 / 255:.5g} if it is 65535. For an integer input, {factor:.5g} or 1."
            if can_scale
            else 'Save the images with 8 bits or as arrays: of colour images, "scale" gets only the upper 8 bits.'
        )
    )


def _likeness(dim: int | str) -> int:
    """Rate how much a dimension looks like the channels, from 0 to 2."""
    return 2 if dim == 3 else int(dim in _MODES or "channel" in str(dim).lower())


def _shape(entry: Declared, last: bool, recipe: Inputs, shapes: Given, notes: list[str]) -> list[int]:
    dims = list(entry.dims or [])
    for axis, size in zip((1, 2) if last else (2, 3), recipe.resize, strict=False):
        if isinstance(dims[axis], int) and dims[axis] != size:
            raise InputError(f'inputs.resize is {recipe.resize}, but input "{entry.name}" has the shape {entry}.')
        dims[axis] = size
    own = {name: value for name, value in shapes.items() if name == entry.name or name in dims}
    chosen, defaults = choose_shapes([Declared(entry.name, entry.dtype, dims)], own)
    notes += defaults
    return chosen[entry.name]


def _pixels(copy: str, path: str, mode: str, size: tuple[int, int]) -> Array:
    """Return height x width x channels, from 0 to 255 whatever the image's depth."""
    try:
        with Image.open(copy, formats=_FORMATS) as image:
            white, upright = _white(image, path), ImageOps.exif_transpose(image)
            if white is None:
                resized = upright.convert(mode).resize(size, Image.Resampling.BILINEAR)
                return np.asarray(resized, np.float32).reshape(size[1], size[0], -1)
            deep = Image.fromarray(np.asarray(upright, np.float32) / white * 255)
    except _UNREADABLE:
        raise InputError(f"{path} is not an image that can be read. Remove it, or save it as PNG or JPEG.") from None
    grey = np.asarray(deep.resize(size, Image.Resampling.BILINEAR))
    return np.stack([np.full_like(grey, 255) if channel == "A" else grey for channel in mode], axis=-1)


def _white(image: Image.Image, path: str) -> int | None:
    """Return the value of white in a grey image of over 8 bits, which Pillow's own conversion would clip."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        bits: int = image.tag_v2[BITSPERSAMPLE][0] if isinstance(image, TiffImageFile) else 16
        return (1 << bits) - 1
    if image.mode not in ("I", "F"):
        return None
    values = np.asarray(image)
    if image.mode == "F" and 0 <= values.min() <= values.max() <= 1:
        return 1
    raise InputError(
        f"{path} has {values.dtype.name} pixels from {values.min():g} to {values.max():g}, so which value is white is "
        "not known. Save it with 8 or 16 bits, as floats from 0 to 1, or as a .npy array."
    )
