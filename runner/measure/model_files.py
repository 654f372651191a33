"""Bringing the files that a model benchmark names to the host, and recording exactly which they were."""

import posixpath
from pathlib import Path

from runner.errors import InputError
from runner.files import sha256_of
from runner.measure.side import Side
from runner.models.analyst import Analyst
from runner.models.exchange import ARRAY_SUFFIXES, HUB, IMAGE_SUFFIXES, Download
from runner.results.model import StoredFile

MOST_IMAGES = 64
MOST_ARRAYS = 256
"""More than any model has inputs, so each is a sample."""


class ModelFiles:
    def __init__(self, side: Side, cwd: str, analyst: Analyst) -> None:
        self._side = side
        self._cwd = cwd
        self._analyst = analyst
        self.revision: str | None = None

    def fetch(self, path: str, copy: Path) -> StoredFile:
        if path.startswith(HUB):
            self._side.progress(f"fetching {path}")
            # A workflow is written by whoever can push, so it does not get the runner's own hub login.
            login = self._side.files_on_host
            download = self._analyst.call("download", Download, url=path, revision=self.revision, login=login)
            self.revision = download.revision
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(download.file)
        else:
            self._side.fetch(path, self._cwd, copy)
        return StoredFile(path, sha256_of(copy), copy.stat().st_size)

    def is_folder(self, path: str) -> bool:
        return self._side.files(path, self._cwd) is not None

    def fetch_inputs(self, path: str, folder: Path, *, every: bool = False, spread: int = 0) -> dict[str, StoredFile]:
        """By the path of each one's copy. Of a folder's images: the first few, `every` one, or so many evenly apart."""
        names = self._side.files(path, self._cwd)
        paths = [path] if names is None else [posixpath.join(path, name) for name in _choose(names, path)]
        if not every and (paths[0].lower().endswith(IMAGE_SUFFIXES) or len(paths) > MOST_ARRAYS):
            count = min(spread, len(paths))
            paths = [paths[index * len(paths) // count] for index in range(count)] or paths[:MOST_IMAGES]
        return {str(folder / str(index)): self.fetch(each, folder / str(index)) for index, each in enumerate(paths)}


def _choose(names: list[str], folder: str) -> list[str]:
    """A folder's arrays (of ONNX test data, the first set's inputs) or else its images."""
    visible = [name for name in names if not any(part.startswith(".") for part in name.split("/"))]
    arrays = [name for name in visible if name.lower().endswith(ARRAY_SUFFIXES)]
    arrays = [name for name in arrays if not posixpath.basename(name).startswith(("output_", "labels."))]
    if arrays:
        return [name for name in arrays if posixpath.dirname(name) == posixpath.dirname(arrays[0])]
    if images := [name for name in visible if name.lower().endswith(IMAGE_SUFFIXES)]:
        return images
    raise InputError(f"inputs: the folder {folder} holds no images and no .npz, .npy or .pb files.")
