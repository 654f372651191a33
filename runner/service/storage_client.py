"""A repository's storage on another machine, through its service."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from runner.config.home import Home
from runner.errors import DaisyError, DamagedError
from runner.files import replacing, sha256_of
from runner.results.model import StoredFile
from runner.results.record import Record
from runner.service.client import ServiceClient
from runner.store.transfers import Transfers, clean, is_executable


class _Files(Record):
    files: list[StoredFile]


class StorageClient(Transfers):
    def __init__(self, server: str, repository: str, home: Home) -> None:
        self._client = ServiceClient(server, home.token)
        self._root = f"/api/repositories/{quote(repository, safe='')}/storage"

    def files(self, path: str = "") -> list[StoredFile]:
        files = self._ask("GET", self._root, params={"path": clean(path)})
        if any(clean(file.path) != file.path for file in files):
            raise DaisyError(f"{self._client.server} lists a file that no storage can hold. Check --server.")
        return files

    def remove(self, path: str) -> list[StoredFile]:
        return self._ask("DELETE", self._url(path))

    def close(self) -> None:
        self._client.close()

    def _store(self, files: dict[str, Path], executable: bool | None) -> list[StoredFile]:
        """One after another: those before a failure stay."""
        stored = []
        for path, file in files.items():
            with file.open("rb") as opened:
                stated = True if executable is None and is_executable(file) else executable
                params = {} if stated is None else {"executable": stated}
                content = opened if file.is_file() else iter(lambda: opened.read(1 << 20), b"")
                stored += self._ask("PUT", self._url(path), content=content, params=params)
        return stored

    def _copy(self, file: StoredFile, destination: Path) -> None:
        with self._client.request("GET", self._url(file.path)) as reply, replacing(destination) as partial:
            with partial.open("wb") as copy:
                copy.writelines(reply.iter_bytes())
            if sha256_of(partial) != file.sha256:
                raise DamagedError(
                    f"/data/{file.path} was replaced while it was fetched, or is damaged in the storage. Try again; "
                    'if it stays so, store the same file again with "daisy storage put".'
                )

    def _url(self, path: str) -> str:
        return f"{self._root}/{quote(clean(path))}"

    def _ask(self, method: str, url: str, **options: Any) -> list[StoredFile]:
        return self._client.ask(method, url, _Files, **options).files
