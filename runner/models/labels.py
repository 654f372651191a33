"""Reading labels as people save them."""

import csv
import posixpath
import re
from collections.abc import Container
from pathlib import Path

import numpy as np

from runner.errors import InputError, listed
from runner.models.exchange import ARRAY_SUFFIXES, IMAGE_SUFFIXES
from runner.models.generating import Array
from runner.models.input_files import read_file

_HEADING = re.compile(r"(?:true_)?(?:labels?|class|targets?|category|y|gt|ground_truth)(?:[ _]?(?:id|idx|index|true))?")
_SUFFIXES = (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)


def read_labels(copy: str, path: str, files: list[str] | None, count: int) -> list[str]:
    """One text for each sample. `files` are the samples' own paths, if they have any."""
    if path.lower().endswith((".npy", ".npz")):
        return _from_array(_chosen(read_file(copy, path), path), path)
    rows = _rows(Path(copy).read_bytes(), path)
    rows = _without_preamble(rows, count)
    if len(rows) == 1 and len(rows[0]) == count:
        return rows[0]
    titles, rows = _with_titles(rows, count, path)
    if not rows:
        raise InputError(f"{path} has a heading and no labels. Give a line for each sample.")
    if short := next((row for row in rows if len(row) != len(titles)), None):
        line = " ".join(short)[:80]
        raise InputError(f'{path}: the line "{line}" has {len(short)} values, and the first {len(titles)}.')
    columns = [list(column) for column in zip(*rows, strict=True)]
    titled = [at for at, title in enumerate(titles) if _HEADING.fullmatch(title)]
    if not titled and len(titles) > 2 and all(_is_number(cell) for row in rows for cell in row):
        return _from_array(np.array(rows, float), path)
    others = [at for at in range(len(columns)) if at not in titled] if files and len(columns) > 1 else []
    named = next((at for at in others if _names_files(columns[at], files or [])), None)
    labels = columns[_label_column(columns, titled, named, path)]
    if "" in labels:
        raise InputError(f"{path}: row {labels.index('') + 1} has no label. Give every sample one.")
    if 0 < len(odd := [label for label in labels if not _is_number(label)]) < len(labels) / 2:
        raise InputError(f'{path}: row {labels.index(odd[0]) + 1} has "{odd[0][:40]}", where the others have a number.')
    if named is None or files is None:
        return labels
    return _by_file(dict(zip(columns[named], labels, strict=True)), files, path)


def _without_preamble(rows: list[list[str]], count: int) -> list[list[str]]:
    """A title may stand above the headings."""
    for at in range(len(rows) - count):
        if any(_HEADING.fullmatch(cell.lower()) for cell in rows[at]):
            return rows[at:]
    return rows


def _with_titles(rows: list[list[str]], count: int, path: str) -> tuple[list[str], list[list[str]]]:
    """The titles are empty if it has none."""
    titles, one_more = [cell.lower() for cell in rows[0]], len(rows) == count + 1
    is_text = len(rows) > 1 and not _is_number(rows[0][-1]) and (_is_number(rows[1][-1]) or one_more)
    by_pandas = one_more and (titles == ["", "0"] or (titles == ["0"] and path.lower().endswith(".csv")))
    if is_text or by_pandas or any(map(_HEADING.fullmatch, titles)):
        return titles, rows[1:]
    return [""] * len(titles), rows


def _label_column(columns: list[list[str]], titled: list[int], named: int | None, path: str) -> int:
    """Of a class's name and its number, the number."""
    if titled:
        return min(titled, key=lambda at: not all(map(_is_number, columns[at])))
    left = [at for at in range(len(columns)) if at != named]
    if len(left) == 2 and named is None and len(set(columns[0])) == len(columns[0]):  # The first tells the rows apart.
        left = left[1:]
    if len(left) > 1:
        raise InputError(f'{path} has {len(columns)} columns. Give the one with the classes the heading "label".')
    return left[0]


def from_folders(files: list[str] | None, root: str) -> list[str]:
    if files is None:
        raise InputError(f'labels: class folders need "inputs" to be a folder of images, and it is {root}.')
    parts = [posixpath.relpath(file, root).split("/") for file in files]
    if loose := next((file for file, own in zip(files, parts, strict=True) if len(own) < 2), None):
        raise InputError(
            f"labels: {loose} is not in a folder of its class. Move it into one, or give a file of labels."
        )
    return [own[0] for own in parts]


def as_classes(labels: list[str], classes: int | None, path: str, output: str) -> tuple[list[int], list[str]]:
    """Their numbers, and the classes' names if they have any. Names are numbered in sorted order."""
    distinct = sorted(set(labels))
    if not all(map(_is_number, distinct)):
        if classes is not None and len(distinct) != classes:
            raise InputError(
                f'{path} names {len(distinct):,} classes ({listed(distinct, 4)}), and the model\'s output "{output}" '
                f"has {classes:,}, so which is which is not known. Give each class as its number."
            )
        number = {name: index for index, name in enumerate(distinct)}
        return [number[label] for label in labels], distinct
    if broken := next((label for label in distinct if not float(label).is_integer()), None):
        raise InputError(f'{path} has the label {broken}, and the model\'s output "{output}" gives whole classes.')
    numbers = [int(float(label)) for label in labels]
    low, high = min(numbers), max(numbers)
    if low < 0 or (classes is not None and high >= classes):
        has = "has no negative class" if classes is None else f"has {classes:,} classes, 0 to {classes - 1}"
        advice = "Subtract 1 from them." if low >= 1 and high == classes else "Check that they are this model's."
        raise InputError(f'{path} has labels from {low} to {high}, and the model\'s output "{output}" {has}. {advice}')
    return numbers, []


def _chosen(arrays: dict[str, Array], path: str) -> Array:
    named = [array for name, array in arrays.items() if _HEADING.fullmatch(name.lower()) or len(arrays) == 1]
    if len(named) != 1:
        raise InputError(f'{path} has the arrays {listed(arrays)}. Call the one with the labels "labels".')
    return named[0]


def _from_array(array: Array, path: str) -> list[str]:
    shape, array = list(array.shape), np.atleast_1d(np.squeeze(array))
    if array.ndim == 2 and array.dtype.kind in "biuf" and np.allclose(array.sum(axis=1), 1, atol=0.01):
        array = array.argmax(axis=1)
    if array.ndim != 1:
        raise InputError(f"{path} has the shape {shape}. Labels are one class for each sample, or one-hot rows.")
    return [str(value) for value in (array.astype(int) if array.dtype.kind == "b" else array).astype(str)]


def _rows(content: bytes, path: str) -> list[list[str]]:
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    lines = [line for line in text.strip("[] \r\n").splitlines() if line.strip() and not line.startswith(("#", "sep="))]
    if not lines or "\0" in text:
        raise InputError(
            f"{path} holds no labels. Give a .npy file, or a CSV or text file with a line for each sample."
        )
    if delimiter := next((each for each in "\t;," if each in lines[0]), None):
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
        used = {at for row in rows for at, cell in enumerate(row) if cell}
        return [[cell for at, cell in enumerate(row) if at in used] for row in rows if any(row)] or [[""]]
    if re.fullmatch(r'\s*"[^"]*"\s*', lines[-1]):  # One column, in a spreadsheet's quotes.
        return [[line.strip().strip('"')] for line in lines]
    if all(map(_is_number, lines[-1].split())):
        return [line.split() for line in lines]
    # A file's name and a class's may both have spaces.
    pairs = [re.fullmatch(r"\s*(.+\.\w{3,4})\s+(.+?)\s*|\s*(.+?)\s+(\d+)\s*", line) for line in lines]
    if not pairs[-1]:
        return [[line.strip()] for line in lines]
    return [
        list(filter(None, pair.groups())) if pair else line.split() for pair, line in zip(pairs, lines, strict=True)
    ]


def _by_file(labels: dict[str, str], files: list[str], path: str) -> list[str]:
    known = {_plain(name): label for name, label in labels.items()}
    endings = [_ending(file, known) for file in files]
    if missing := [file for file, ending in zip(files, endings, strict=True) if ending is None]:
        raise InputError(
            f"{path} has labels for {len(labels):,} files, and none for {len(missing):,} of the {len(files):,} inputs, "
            f"such as {missing[0]}."
        )
    return [known[ending or ""] for ending in endings]


def _names_files(column: list[str], files: list[str]) -> bool:
    """Bare numbers do only if every file has one: they may as well count the rows."""
    names = set(map(_plain, column))
    found = [_ending(file, names) is not None for file in files]
    has_suffix = any(cell.lower().endswith(_SUFFIXES) for cell in column)
    return has_suffix or all(found) or (any(found) and not all(map(_is_number, column)))


def _plain(name: str) -> str:
    """Without its suffix: a list may say .JPEG for .jpg."""
    name = name.replace("\\", "/").removeprefix("./")
    return posixpath.splitext(name)[0] if name.lower().endswith(_SUFFIXES) else name


def _ending(file: str, known: Container[str]) -> str | None:
    """The longest end of its path that is known."""
    parts = _plain(file).split("/")
    return next((ending for start in range(len(parts)) if (ending := "/".join(parts[start:])) in known), None)


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", text, re.IGNORECASE | re.ASCII) is not None
