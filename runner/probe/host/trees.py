"""Looking into folders that steps have written to, and removing them."""

import contextlib
import errno
import os
import shutil
from pathlib import Path, PurePosixPath

from ..protocol import RefusalError

MAX_LINKS = 40

Roots = dict[str, str]
"""Folders (or single files) as a workspace's processes see them, and where each is on the machine."""


def host_path(path: str, roots: Roots) -> Path:
    """Links are followed by hand, as the workspace would see them: on the host, one that a step pointed at /etc
    would lead to the host's own files."""
    pending = list(reversed(PurePosixPath(path).parts[1:]))
    current, links = PurePosixPath("/"), 0
    while pending:
        part = pending.pop()
        current = current.parent if part == ".." else current / part
        on_host = _mapped(current, roots)
        if on_host is not None and str(current) not in roots and on_host.is_symlink():
            links += 1
            if links > MAX_LINKS:
                raise RefusalError(f"{path} is a loop of symbolic links. Point it at a real file.", bad_input=True)
            pending += reversed((current.parent / os.readlink(on_host)).parts[1:])
            current = PurePosixPath("/")
    found = _mapped(current, roots)
    if found is None:
        raise RefusalError(
            f"{path} leads outside the checkout and /data. Commit the file, or put it into the repository's "
            'storage with "daisy storage put".',
            bad_input=True,
        )
    return found


def folder_at(path: str, roots: Roots) -> str | None:
    found = host_path(path, roots)
    return str(found) if found.is_dir() else None


def file_at(path: str, roots: Roots) -> str:
    found = host_path(path, roots)
    if not found.is_file():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return str(found)


def files_at(path: str, roots: Roots) -> list[str] | None:
    return names_below(host_path(path, roots))


def copy_to(source: str, path: str, roots: Roots) -> None:
    destination = host_path(path, roots)
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.unlink(missing_ok=True)
    shutil.copyfile(source, destination)


def _mapped(path: PurePosixPath, roots: Roots) -> Path | None:
    root = next((root for root in (path, *path.parents) if str(root) in roots), None)
    return None if root is None else roots[str(root)] / Path(path.relative_to(root))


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
