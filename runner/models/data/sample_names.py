"""Comparing the names of samples and classes as people do."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from runner.models.data.tables import NUMBER

_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,4}$")


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def whole_number(text: str) -> int | None:
    return int(number) if NUMBER.fullmatch(text) and (number := Decimal(text)) == int(number) else None


def identity(label: str) -> str | int:
    """Return what all spellings of a label have in common."""
    return folded(label) if (number := whole_number(label)) is None else number


def disputed_order(names: list[str]) -> str | None:
    """Name two entries whose order differs between plain, natural and case-blind sorting, if there are any."""

    def natural(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(40), name)

    def by_folder(name: str) -> str:
        return name.replace("/", "\0")

    ordered, keys = sorted(names), (natural, folded, by_folder)
    pairs = (pair for key in keys for pair in zip(ordered, sorted(ordered, key=key), strict=True))
    return next((f'"{one}" and "{other}"' for one, other in pairs if one != other), None)


class FileNames:
    """Finds files by name, whatever its case, folder, suffix or Unicode form, or by their id.

    An id is a number in a file's name that no other file has at that place, as 17 in "img_17_224.png".
    """

    def __init__(self, files: list[str]) -> None:
        self.files = files
        self._places: dict[object, list[int]] = defaultdict(list)
        numbers = [re.findall("[0-9]{1,40}", _SUFFIX.sub("", folded(file.rpartition("/")[2]))) for file in files]
        columns = [[int(each) for each in column] for column in zip(*map(reversed, numbers), strict=False)]
        ids = [column for column in columns if len(set(column)) == len(set(files))]
        for at, file in enumerate(files):
            # Without ids, a row that gives one of the numbers must still not pass for a row that names nothing.
            own = {column[at] for column in ids} or set(map(int, numbers[at]))
            for form in {*_forms(file), *own}:
                self._places[form].append(at)

    def find(self, name: str) -> list[int]:
        """Return the places of the files that match best."""
        forms = (*_forms(name), whole_number(name)) if self._places else ()
        return next((self._places[form] for form in forms if form in self._places), [])


def _forms(name: str) -> Iterator[object]:
    """Yield the forms under which a name can be found, from the most exact to the loosest."""
    parts = name.replace("\\", "/").split("/")
    for ending in ("/".join(parts[start:]) for start in range(len(parts))):
        yield from (("as typed", ending), folded(ending), _SUFFIX.sub("", folded(ending)))
