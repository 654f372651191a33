"""Files kept under the SHA-256 of their content."""

import hashlib
import os
import tempfile
from pathlib import Path
from typing import IO


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, sha256: str) -> Path:
        return self._folder / sha256[:2] / sha256

    def add(self, source: IO[bytes]) -> tuple[str, int]:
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
