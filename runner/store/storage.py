"""A repository's storage: the files that its jobs see at /data."""

import io
import os
import posixpath
from pathlib import Path, PurePosixPath

import msgspec

from runner.errors import InputError, did_you_mean
from runner.files import as_text, copy_file, sha256_of
from runner.results.model import StoredFile
from runner.results.record import to_json
from runner.store.blobs import Blobs
from runner.store.database import Database


class Storage:
    def __init__(self, database: Database, blobs: Blobs, repository: str) -> None:
        self._database = database
        self._blobs = blobs
        self._repository = repository

    def put(self, source: Path, destination: str | None = None) -> list[StoredFile]:
        """A file or a folder, all of it or nothing. A file goes into `destination` if that is a folder."""
        name = Path(os.path.abspath(source)).name
        target = _clean(name if destination is None else destination)
        if source.is_dir():
            files = {posixpath.join(target, relative): file for relative, file in files_in(source).items()}
            if not files:
                raise InputError(f"{source} holds no files.")
        elif source.exists():
            into_folder = (destination or "").endswith("/") or not target or self._below(target)
            files = {_clean(posixpath.join(target, name)) if destination and into_folder else target: source}
        else:
            raise InputError(f"{source} does not exist. Check the path.")
        stored = []
        for path, file in files.items():
            with file.open("rb") as opened:
                stored.append(StoredFile(path, *self._blobs.add(opened), is_executable(file)))
        with self._database.transaction():
            for entry in stored:
                self._check_free(entry.path)
                values = (self._repository, entry.path, entry.sha256, entry.size, entry.executable)
                self._database.query("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", *values)
        return stored

    def files(self, path: str = "") -> list[StoredFile]:
        """The file at `path`, or those below it."""
        name = _clean(path)
        found = self._select("path = ?", name) or self._below(name)
        if name and not found:
            hint = did_you_mean(name, (file.path for file in self._below(""))) or "."
            raise InputError(
                f'/data/{name} is not in the storage{hint} "daisy storage ls {self._repository}" lists what is.'
            )
        return found

    def get(self, path: str, destination: Path | None, *, overwrite: bool = False) -> list[Path]:
        name = _clean(path)
        place = destination or Path()
        if destination is None or destination.is_dir():
            place /= PurePosixPath(name).name
        copies = {place / PurePosixPath(file.path).relative_to(name): file for file in self.files(name)}
        for copy, file in copies.items():
            if copy.exists() and not overwrite and not (copy.is_file() and sha256_of(copy) == file.sha256):
                raise InputError(f"{copy} exists and is different. Choose another place, or add --force.")
        for copy, file in copies.items():
            copy_file(self._blobs.path(file.sha256), copy)
            if file.executable:
                copy.chmod(copy.stat().st_mode | 0o111)
        return list(copies)

    def remove(self, path: str) -> list[StoredFile]:
        """Their content stays, for the runs that saw it."""
        if not _clean(path):
            raise InputError("Name the file or folder to remove; the whole storage is not removed at once.")
        with self._database.transaction():
            files = self.files(path)
            for file in files:
                self._database.query("DELETE FROM files WHERE repository = ? AND path = ?", self._repository, file.path)
        return files

    def seen_by(self, run: int) -> list[StoredFile]:
        """The files of a run. They are fixed when its first job asks, so all its jobs see the same."""
        with self._database.transaction():
            [(manifest,)] = self._database.query("SELECT data FROM runs WHERE id = ?", run)
            if manifest is None:
                manifest, _ = self._blobs.add(io.BytesIO(to_json(self.files())))
                self._database.query("UPDATE runs SET data = ? WHERE id = ?", manifest, run)
        return msgspec.json.decode(self._blobs.path(manifest).read_bytes(), type=list[StoredFile])

    def _below(self, folder: str) -> list[StoredFile]:
        # "0" is the character after "/".
        return self._select("path > ? AND path < ?", f"{folder}/", f"{folder}0") if folder else self._select("1")

    def _select(self, condition: str, *values: str) -> list[StoredFile]:
        statement = (
            f"SELECT path, sha256, size, executable FROM files WHERE repository = ? AND {condition} ORDER BY path"
        )
        rows = self._database.query(statement, self._repository, *values)
        return [StoredFile(path, sha256, size, bool(executable)) for path, sha256, size, executable in rows]

    def _check_free(self, path: str) -> None:
        parents = [str(parent) for parent in PurePosixPath(path).parents if self._select("path = ?", str(parent))]
        if parents or self._below(path):
            clash = parents[0] if parents else path
            raise InputError(
                f"/data/{clash} cannot be both a file and a folder. Choose another name, or remove it with "
                f'"daisy storage rm {self._repository} {clash}".'
            )


def is_executable(file: Path) -> bool:
    return bool(file.stat().st_mode & 0o100)


def files_in(folder: Path) -> dict[str, Path]:
    """The files below a folder of the user's, by relative path. Links are followed, as the user would expect."""
    found: dict[str, Path] = {}

    def visit(current: Path, above: tuple[Path, ...]) -> None:
        for entry in sorted(current.iterdir()):
            if entry.is_file():
                found[_clean(f"./{entry.relative_to(folder)}")] = entry
            elif entry.is_dir() and entry.resolve() not in above:
                visit(entry, (*above, entry.resolve()))

    visit(folder, (folder.resolve(),))
    return found


def _clean(path: str) -> str:
    """A path inside the storage, with or without /data in front; empty for the storage itself."""
    if as_text(path) != path:
        raise InputError(f"{as_text(path)}: the name is not UTF-8. Rename it.")
    inside = PurePosixPath(f"{path}/".removeprefix("/data/") if path else "")
    if path.strip("/") and (inside.is_absolute() or ".." in inside.parts):
        raise InputError(f'"{path}" is outside the storage. Give a path such as models/a.onnx or /data/a.onnx.')
    return "/".join(inside.parts).strip("/")
