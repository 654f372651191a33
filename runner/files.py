"""Writing, hashing and removing files so that a crash leaves nothing half done."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path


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


def names_below(folder: Path) -> list[str] | None:
    """The files below a folder as sorted relative paths, without entering linked folders; None for no folder."""
    if not folder.is_dir():
        return None
    return sorted(str(Path(at, name).relative_to(folder)) for at, _, names in os.walk(folder) for name in names)


def remove_tree(folder: Path) -> None:
    """Remove a folder, also when a build left read-only folders in it (Go's module cache does)."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    with contextlib.suppress(OSError):
        folder.chmod(0o700)
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                if not child.is_symlink():
                    child.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def as_text(name: str) -> str:
    """A file name or argument as valid Unicode, whatever bytes the system gave."""
    return name.encode(errors="surrogateescape").decode(errors="replace")
