"""Files kept under the SHA-256 of their content. None is handed out unless it still has that content."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from runner.errors import DamagedError
from runner.files import replacing, sha256_of
from runner.locks import locked
from runner.probe.host.checksums import Checks
from runner.results.model import StoredFile

is_hash = re.compile("[0-9a-f]{64}").fullmatch


class Readable(Protocol):
    def read(self, most: int, /) -> bytes: ...


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._checks = folder, Checks(folder.parent)

    def path(self, sha256: str) -> Path:
        """Return where a blob belongs. To read it, use `find`, `content` or `copy`."""
        return self._folder / sha256[:2] / sha256

    def find(self, sha256: str) -> Path | None:
        """Return a blob's file, or None if it is missing or damaged. `sha256` may be any text."""
        return self.path(sha256) if is_hash(sha256) and self._checks.is_whole(self.path(sha256)) else None

    def content(self, file: StoredFile) -> Path:
        if found := self.find(file.sha256):
            return found
        raise self._damaged(file)

    def copy(self, file: StoredFile, destination: Path) -> None:
        """Copy a blob out. The copy is hashed, and replaces `destination` only if it is right."""
        blob = self.path(file.sha256)
        if not blob.is_file():
            raise self._damaged(file)
        with replacing(destination) as partial:
            shutil.copyfile(blob, partial)
            if sha256_of(partial) != file.sha256:
                self._checks.forget(blob)
                raise self._damaged(file)

    def adding(self) -> AbstractContextManager[None]:
        """Return the lock to hold from adding a blob until something refers to it."""
        return locked(self._folder / ".lock", shared=True)

    def sweeping(self, while_waiting: Callable[[], object]) -> AbstractContextManager[None]:
        return locked(self._folder / ".lock", while_waiting=while_waiting)

    def all(self) -> set[str]:
        return {file.name for file in self._folder.glob("??/*") if is_hash(file.name)}

    def add(self, source: Readable) -> tuple[str, int]:
        """Store a blob, and return its hash and size. It replaces any blob of that hash, which mends a damaged one.

        It is hashed as it is written, so a file that changes meanwhile is still consistent.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256()
        descriptor, partial = tempfile.mkstemp(".partial", ".", self._folder)
        try:
            with open(descriptor, "wb") as copy:
                while chunk := source.read(1 << 20):
                    digest.update(chunk)
                    copy.write(chunk)
                copy.flush()
                os.fsync(copy.fileno())
                size = copy.tell()
            place = self.path(digest.hexdigest())
            place.parent.mkdir(exist_ok=True)
            os.chmod(partial, 0o444)
            os.replace(partial, place)
        finally:
            Path(partial).unlink(missing_ok=True)
        return digest.hexdigest(), size

    def _damaged(self, file: StoredFile) -> DamagedError:
        blob = self.path(file.sha256)
        state = "damaged" if blob.exists() else "missing"
        return DamagedError(
            f'/data/{file.path} is {state} in the storage. Store the same file again with "daisy storage put", or '
            f"restore {blob.relative_to(self._folder.parent)} from a backup."
        )
