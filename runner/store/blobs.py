"""Files kept under the SHA-256 of their content."""

import hashlib
import os
import re
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from runner.locks import locked


class Readable(Protocol):
    def read(self, most: int, /) -> bytes: ...


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, sha256: str) -> Path:
        return self._folder / sha256[:2] / sha256

    def has(self, sha256: str) -> bool:
        """Any text may be given."""
        return re.fullmatch("[0-9a-f]{64}", sha256) is not None and self.path(sha256).is_file()

    def adding(self) -> AbstractContextManager[None]:
        """Hold this from adding a blob until something refers to it."""
        return locked(self._folder / ".lock", shared=True)

    def sweeping(self) -> AbstractContextManager[None]:
        return locked(self._folder / ".lock", shared=False)

    def other_than(self, wanted: set[str]) -> list[Path]:
        """With what is left of uploads that a crash cut off."""
        return [*self._folder.glob(".*.partial"), *(f for f in self._folder.glob("??/*") if f.name not in wanted)]

    def add(self, source: Readable) -> tuple[str, int]:
        """Its hash and size. It is hashed as it is written, so a file that changes meanwhile is still consistent."""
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
