"""A repository's storage: the files that its jobs see at /data."""

from pathlib import Path, PurePosixPath

from runner.errors import InputError, NotFoundError, did_you_mean
from runner.results.model import StoredFile
from runner.store.blobs import Blobs, Readable
from runner.store.database import Database
from runner.store.listings import Listings
from runner.store.transfers import Transfers, clean, is_executable


class Storage(Transfers):
    def __init__(self, database: Database, blobs: Blobs, listings: Listings, repository: str) -> None:
        self._database = database
        self._blobs = blobs
        self._listings = listings
        self._repository = repository

    def receive(self, path: str, source: Readable, *, executable: bool | None = None) -> StoredFile:
        """One file. A path that cannot be had is refused before anything is read."""
        name = clean(path)
        if not name or path.endswith("/"):
            raise InputError(f'"{path}" is not the path of a file. Give one such as models/a.onnx.')
        self._check_free(name)
        with self._blobs.adding():
            return self._enter([StoredFile(name, *self._blobs.add(source))], executable)[0]

    def files(self, path: str = "") -> list[StoredFile]:
        name = clean(path)
        found = self._select("path = ?", name) or self._below(name)
        if name and not found:
            hint = did_you_mean(name, (file.path for file in self._below(""))) or "."
            raise NotFoundError(
                f'/data/{name} is not in the storage{hint} "daisy storage ls {self._repository}" lists what is.'
            )
        return found

    def content(self, file: StoredFile) -> Path:
        return self._blobs.content(file)

    def remove(self, path: str) -> list[StoredFile]:
        """Their content stays, for the runs that saw it."""
        if not clean(path):
            raise InputError("Name the file or folder to remove; the whole storage is not removed at once.")
        with self._database.transaction():
            files = self.files(path)
            for file in files:
                self._database.query("DELETE FROM files WHERE repository = ? AND path = ?", self._repository, file.path)
        return files

    def seen_by(self, run: int) -> list[StoredFile]:
        """The files of a run. They are fixed when its first job asks, so all its jobs see the same."""
        with self._database.transaction():
            [(listing,)] = self._database.query("SELECT data FROM runs WHERE id = ?", run)
            if listing is None:
                listing = self._listings.add(self.files())
                self._database.query("UPDATE runs SET data = ? WHERE id = ?", listing, run)
        return self._listings.get(listing)

    def _store(self, files: dict[str, Path], executable: bool | None) -> list[StoredFile]:
        """All of them or none."""
        stored = []
        with self._blobs.adding():
            for path, file in files.items():
                with file.open("rb") as opened:
                    stored.append(StoredFile(path, *self._blobs.add(opened), is_executable(file)))
            return self._enter(stored, executable)

    def _enter(self, stored: list[StoredFile], executable: bool | None) -> list[StoredFile]:
        with self._database.transaction():
            for entry in stored:
                self._check_free(entry.path)
                kept = any(file.executable for file in (entry, *self._select("path = ?", entry.path)))
                entry.executable = kept if executable is None else executable
                values = (self._repository, entry.path, entry.sha256, entry.size, entry.executable)
                self._database.query("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", *values)
        return stored

    def _copy(self, file: StoredFile, destination: Path) -> None:
        self._blobs.copy(file, destination)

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
