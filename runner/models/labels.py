"""Giving each sample exactly one label, by the rules in docs/reference/labels.md."""

import posixpath
from collections import Counter
from collections.abc import Iterable

import numpy as np

from runner.errors import InputError, listed
from runner.models.generating import Array
from runner.models.input_files import read_file
from runner.models.names import FileNames, disputed_order, identity, whole_number
from runner.models.tables import FILE, ID, LABEL, NUMBER, Table, read_table


def read_labels(copy: str, path: str, files: list[str] | None, count: int, classes: Iterable[str] = ()) -> list[str]:
    """Return a label for each of `count` samples. `files` are the samples' own paths, if they have any."""
    names, known = FileNames(files or []), set(map(identity, classes))
    if path.lower().endswith((".npy", ".npz")):
        table = _from_arrays(read_file(copy, path), path, has_names=bool(files))
    else:
        table = read_table(copy, path, count, lambda cell: names.find(cell) or identity(cell) in known)
    keys, labels = _columns(table, path, names)
    places = [f"{path}:{line}" for line in table.lines]
    numbers = sum(NUMBER.fullmatch(label) is not None for label in labels)
    for place, label in zip(places, labels, strict=True):
        if not label or (2 * numbers > len(labels) and not NUMBER.fullmatch(label) and identity(label) not in known):
            what = f'"{label[:40]}" is not a number, as the other labels are' if label else "it has no label"
            raise InputError(f"{place}: {what}. Correct or remove the row.")
    if keys is None:
        _require_order(files, path)
        return labels
    rows: dict[int, int] = {}
    for row, found in enumerate(_samples_of(keys, path, names, files, count)):
        if len(found) != 1:
            what = (
                f"may be {listed((files[at] for at in found), 2)}" if files and found else "is no sample's name or id"
            )
            raise InputError(f'{places[row]}: "{keys[row][:80]}" {what}. Correct it, or remove the row or the column.')
        if identity(labels[first := rows.setdefault(found[0], row)]) != identity(labels[row]):
            raise InputError(
                f'{places[row]}: "{keys[row]}" has the label {labels[row]} here, and {labels[first]} on line '
                f"{table.lines[first]}. Keep one."
            )
    if missing := [files[at] if files else f"sample {at}" for at in range(count) if at not in rows]:
        raise InputError(f"{path} has no label for {listed(missing, 3)}. Give one for each of the {count:,} samples.")
    return [labels[rows[at]] for at in range(count)]


def from_folders(files: list[str] | None, root: str) -> list[str]:
    if files is None:
        raise InputError(f'labels: class folders need "inputs" to be a folder with a file for each sample, not {root}.')
    folders = [posixpath.relpath(file, root).split("/")[:-1] for file in files]
    while all(len(own) > 1 and own[0] == folders[0][0] for own in folders) and whole_number(folders[0][0]) is None:
        folders = [own[1:] for own in folders]
    if [] in folders:
        loose = files[folders.index([])]
        raise InputError(f"labels: {loose} is not in a class's folder. Move it into one, or give a file of labels.")
    inner = Counter(name for _, name in {(own[0], own[-1]) for own in folders if len(own) > 1})
    if len(shared := sorted(name for name, times in inner.items() if times > 1)) > 1:
        raise InputError(
            f"labels: in {root}, the classes may be the outer folders or the inner ones, {listed(shared, 3)}. "
            'Let "inputs" be the folder that holds the classes, or give a file of labels.'
        )
    return [own[0] for own in folders]


def _columns(table: Table, path: str, names: FileNames) -> tuple[list[str] | None, list[str]]:
    """Return the column that says which sample a row is for, if there is one, and the labels."""
    headings, columns = table.headings, dict(enumerate(table.columns))
    if len(columns) > 1 and headings[0] == "" and _counts_rows(columns[0]):
        del columns[0]  # The row numbers that pandas and R write.
    if headings[0] is None and (classes := _one_hot(table)):
        return None, classes
    headed = [at for at in columns if LABEL.fullmatch(headings[at] or "")]
    others = {at: cells for at, cells in columns.items() if at not in headed}
    keys = _key_columns(others, headings, names, is_labelled=bool(headed)) if len(columns) > 1 else []
    left = headed or [at for at in others if at not in keys]
    numbered = [at for at in left if any(map(NUMBER.fullmatch, columns[at]))]
    if len(headed) > len(numbered) == 1 and _go_together([columns[at] for at in headed]):
        left = numbered  # Of a class's name and its number, the number.
    if len(left) > 1 and not headed:
        left = [at for at in left if not ID.fullmatch(headings[at] or "?")]
    unsure = not keys and any(_may_be_ids(cells, names) for cells in others.values() if headed)
    if len(left) != 1 or len(keys) > 1 or unsure:
        raise InputError(
            f"{path}: it is not clear which of its {len(columns)} columns holds what. Give the classes the heading "
            '"label", and the samples\' names or ids the heading "id", and no other column a heading like those.'
        )
    is_id = not headed and not keys and ID.fullmatch(headings[left[0]] or "?") and _is_varied(columns[left[0]])
    if is_id or all(map(FILE.fullmatch, columns[left[0]])):
        raise InputError(f'{path} has names or ids, and no labels. Give the classes a column with the heading "label".')
    return columns[keys[0]] if keys else None, columns[left[0]]


def _key_columns(
    columns: dict[int, list[str]], headings: list[str | None], names: FileNames, *, is_labelled: bool
) -> list[int]:
    """Return the columns that may say which sample a row is for, by the first rule that any column meets."""

    def named(at: int) -> tuple[int, bool]:
        """Count the cells that are the name of exactly one sample."""
        cells = {cell for cell in columns[at] if not NUMBER.fullmatch(cell)}
        return sum(len(names.find(cell)) == 1 for cell in cells), any(map(FILE.fullmatch, cells))

    if columns and any(named(best := max(columns, key=named))):
        return [best]
    if found := [at for at in columns if headings[at] is not None and ID.fullmatch(headings[at] or "")]:
        return _most_varied(columns, found)
    if is_labelled:
        return [at for at in columns if at == 0 and _is_varied(columns[0]) and not _may_be_ids(columns[0], names)]
    found = _most_varied(columns, list(columns))
    return [0] if 0 in found and _counts_rows(columns[0]) else found


def _most_varied(columns: dict[int, list[str]], among: list[int]) -> list[int]:
    sizes = {at: len(set(columns[at])) for at in among}
    return [at for at in among if sizes[at] == max(sizes.values())]


def _is_varied(cells: list[str]) -> bool:
    """Whether these could tell the rows apart: most differ, and none is a fraction."""
    return 2 * len(set(cells)) > len(cells) and all(
        whole_number(cell) is not None for cell in cells if NUMBER.fullmatch(cell)
    )


def _may_be_ids(cells: list[str], names: FileNames) -> bool:
    """Whether a column with an unknown heading would give other labels as ids than the order of the rows does."""
    numbers = {number for number in map(whole_number, cells) if number is not None}
    if len(numbers) < len(cells):
        return False
    if all(places := [names.find(cell) for cell in cells]):
        return places != sorted(places)
    return _counts_rows([str(number) for number in sorted(numbers)]) and not _counts_rows(cells)


def _counts_rows(cells: list[str]) -> bool:
    return list(map(whole_number, cells)) in ([*range(first, first + len(cells))] for first in (0, 1))


def _one_hot(table: Table) -> list[str] | None:
    """Return the classes, if every row is one 1 among zeros. Two rows of two could also be ids and labels."""
    rows = [[whole_number(cell) for cell in row] for row in zip(*table.columns, strict=True)]
    if len(rows) > 2 and all(row.count(1) == 1 and row.count(0) == len(row) - 1 > 0 for row in rows):
        return [str(row.index(1)) for row in rows]
    return None


def _samples_of(keys: list[str], path: str, names: FileNames, files: list[str] | None, count: int) -> list[list[int]]:
    """Return the samples that each key may mean."""
    if files:
        found = [names.find(key) for key in keys]
        if any(found) or not _counts_rows(keys):
            return found
        _require_order(files, path)  # No file has such a number, so these only number the rows.
    numbers = [number for number in map(whole_number, keys) if number is not None]
    if len(numbers) == len(keys) and (first := min(numbers)) in (0, 1):
        return [[number - first] if number - first < count else [] for number in numbers]
    if len(keys) == count and (numbers == sorted(set(numbers)) if len(numbers) == count else _is_sorted(keys)):
        return [[at] for at in range(count)]  # An array has no names, and the rows' order and the names' are the same.
    raise InputError(
        f'{path} names its samples, and those of an array have no names. Give as "id" each one\'s place in the array, '
        "from 0, or remove that column if the rows are in the array's order."
    )


def _is_sorted(names: list[str]) -> bool:
    return names == sorted(set(names)) and not disputed_order(names)


def _require_order(files: list[str] | None, path: str) -> None:
    if pair := disputed_order(files or []):
        raise InputError(
            f"{path} gives the labels in order, and that of {pair} depends on how names are sorted. "
            "Give each row its file's name, in a CSV file."
        )


def _go_together(columns: list[list[str]]) -> bool:
    return {len(set(column)) for column in columns} == {len(set(zip(*columns, strict=True)))}


def _from_arrays(arrays: dict[str, Array], path: str, *, has_names: bool) -> Table:
    chosen = [array for name, array in arrays.items() if LABEL.fullmatch(name) or len(arrays) == 1]
    if len(chosen) != 1:
        raise InputError(f'{path} has the arrays {listed(arrays)}. Call only the one with the labels "labels".')
    array = np.atleast_1d(np.squeeze(chosen[0]))
    is_one_hot = array.ndim == 2 and array.dtype.kind in "biuf" and np.allclose(array.sum(axis=1), 1, atol=0.01)
    if is_one_hot and ((array == array.max(axis=1, keepdims=True)).sum(axis=1) == 1).all():
        array = array.argmax(axis=1)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "biufSU":
        shape = list(chosen[0].shape)
        raise InputError(f"{path} has the shape {shape}. Labels are one class for each sample, or one-hot rows.")
    ids = {name: ids for name, ids in arrays.items() if ID.fullmatch(name) and ids.shape == array.shape}
    found = (ids if has_names and len(arrays) > 1 else {}) | {"label": array * 1 if array.dtype.kind == "b" else array}
    columns = [np.char.decode(each, "utf-8", "replace") if each.dtype.kind == "S" else each for each in found.values()]
    return Table([*found], [column.astype(str).tolist() for column in columns], [*range(1, len(array) + 1)])
