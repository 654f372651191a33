"""The lists of the files that runs saw at /data. Each is kept once, under its SHA-256, beside the results."""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec

from runner.errors import DamagedError
from runner.files import write_file
from runner.results.model import StoredFile
from runner.results.record import to_json
from runner.results.stored import listing_hash
from runner.store.blobs import is_hash


class Listings:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, sha256: str) -> Path:
        return self._folder / sha256

    def all(self) -> set[str]:
        return {file.name for file in self._folder.glob("[!.]*")}

    def add(self, files: list[StoredFile]) -> str:
        """Return its hash. A damaged one is written again."""
        sha256 = listing_hash(files)
        if self._content(sha256) is None:
            write_file(self.path(sha256), to_json(files), durable=True)
        os.utime(self.path(sha256))  # "daisy gc" leaves what a running job has used.
        return sha256

    def get(self, sha256: str) -> list[StoredFile]:
        if (content := self._content(sha256)) is None:
            raise self.damaged(sha256)
        return msgspec.json.decode(content, type=list[StoredFile])

    def damaged(self, sha256: str) -> DamagedError:
        name = self.path(sha256).relative_to(self._folder.parents[1])
        return DamagedError(
            f"{name}, which lists a run's stored files, is missing or damaged. Restore it from a backup."
        )

    def _content(self, sha256: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            if is_hash(sha256) and hashlib.sha256(content := self.path(sha256).read_bytes()).hexdigest() == sha256:
                return content
        return None
