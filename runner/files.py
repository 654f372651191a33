"""Writing, hashing and removing files so that a crash leaves nothing half done."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from runner.probe.host.trees import names_below as names_below
from runner.probe.host.trees import remove_tree as remove_tree


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name beside `path` to write to; it takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: bytes, *, durable: bool = False, private: bool = False) -> None:
    """`durable` waits for the disk: for what cannot be made again after a power cut."""
    mode = 0o600 if private else 0o666
    with replacing(path) as partial, open(partial, "wb", opener=lambda name, how: os.open(name, how, mode)) as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def copy_file(source: Path, destination: Path) -> None:
    with replacing(destination) as partial:
        shutil.copyfile(source, partial)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_text(name: str) -> str:
    """A file name or argument as valid Unicode, whatever bytes the system gave."""
    return name.encode(errors="surrogateescape").decode(errors="replace")
