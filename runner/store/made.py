"""Files that were made from a model, kept under a hash of all that went into them."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from runner.config.home import Home
from runner.files import copy_file, names_below, write_file
from runner.results.model import StoredFile
from runner.results.record import to_json
from runner.store.blobs import Blobs


class Made:
    def __init__(self, home: Home) -> None:
        self._index, self._blobs = home.made, Blobs(home.blobs)

    def get(
        self, ingredients: object, folder: Path, make: Callable[[], None], *, keep: bool = True
    ) -> list[StoredFile]:
        """Fill the folder with what `make` would put there. It is called only if that is not known."""
        entry = self._index / f"{hashlib.sha256(to_json(ingredients)).hexdigest()}.json"
        folder.mkdir(parents=True)
        with self._blobs.adding(), contextlib.suppress(FileNotFoundError, msgspec.MsgspecError):
            files = msgspec.json.decode(entry.read_bytes(), type=list[StoredFile])
            if all(self._blobs.has(file.sha256) for file in files):
                for file in files:
                    copy_file(self._blobs.path(file.sha256), folder / file.path)
                os.utime(entry)
                return files
        make()
        files = []
        with self._blobs.adding():
            for name in names_below(folder) or []:
                with (folder / name).open("rb") as content:
                    files.append(StoredFile(name, *self._blobs.add(content)))
            if keep:
                write_file(entry, to_json(files))
        return files

    def blobs(self) -> set[str]:
        """Those that it needs."""
        wanted = set()
        for entry in self._index.glob("*.json"):
            with contextlib.suppress(FileNotFoundError, msgspec.MsgspecError):
                wanted |= {file.sha256 for file in msgspec.json.decode(entry.read_bytes(), type=list[StoredFile])}
        return wanted
