"""Looking into folders that steps have written to, and removing them."""

import contextlib
import errno
import json
import os
import shutil
import stat
import sys
from pathlib import Path, PurePosixPath

from ..protocol import MARK, RefusalError
from .checksums import CHUNK_BYTES, digest

MAX_LINKS = 40
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

Roots = dict[str, str]
"""The real path on the machine of each folder (or single file) that a workspace's processes see."""


def host_path(path: str, roots: Roots) -> Path:
    """Return a path's real location. Links resolve as in the workspace, so one to /etc cannot reach the host's."""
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


def files_at(path: str, roots: Roots) -> list[str] | None:
    try:
        folder = _open(path, roots, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        return names_in(".", folder)
    finally:
        os.close(folder)


def names_in(path: str, dir_fd: int | None = None) -> list[str]:
    """List the files below a folder. A linked folder is not entered, and is listed with a final slash."""
    found = []
    for at, folders, names, opened in os.fwalk(f"{path}/", dir_fd=dir_fd):
        links = [name for name in folders if stat.S_ISLNK(os.lstat(name, dir_fd=opened).st_mode)]
        inside = Path(at).relative_to(path)
        found += [str(inside / name) for name in names] + [f"{inside / name}/" for name in links]
    return sorted(found)


def digest_at(path: str, roots: Roots) -> str:
    return digest(_open_file(path, roots))


def copy_from(path: str, roots: Roots, destination: str) -> None:
    with open(_open_file(path, roots), "rb") as source, open(destination, "wb") as copy:
        shutil.copyfileobj(source, copy, CHUNK_BYTES)


def copy_to(source: str, path: str, roots: Roots) -> None:
    with open(source, "rb") as original, open(_open(path, roots, _CREATE), "wb") as copy:
        shutil.copyfileobj(original, copy, CHUNK_BYTES)


def main() -> None:
    """Write MARK and then a file to standard output. The arguments are the file's path and the roots."""
    with open(_open_file(sys.argv[1], json.loads(sys.argv[2])), "rb") as file:
        sys.stdout.buffer.write(MARK)
        shutil.copyfileobj(file, sys.stdout.buffer, CHUNK_BYTES)


def _open_file(path: str, roots: Roots) -> int:
    file = _open(path, roots, os.O_RDONLY)
    if not stat.S_ISREG(os.fstat(file).st_mode):
        os.close(file)
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return file


def _open(path: str, roots: Roots, flags: int) -> int:
    """Open a path part by part, following no link. A running step may have added one since the path was resolved."""
    found = host_path(path, roots)
    root = max((Path(root) for root in roots.values() if found.is_relative_to(root)), key=lambda root: len(root.parts))
    if found == root:
        return os.open(root, flags & ~os.O_CREAT)
    *folders, name = found.relative_to(root).parts
    with contextlib.ExitStack() as opened:
        opened.callback(os.close, at := os.open(root, os.O_RDONLY | os.O_DIRECTORY))
        for folder in folders:
            if flags == _CREATE:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=at)
            opened.callback(os.close, at := os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at))
        if flags == _CREATE:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=at)
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=at)


def _mapped(path: PurePosixPath, roots: Roots) -> Path | None:
    root = next((root for root in (path, *path.parents) if str(root) in roots), None)
    return None if root is None else roots[str(root)] / Path(path.relative_to(root))


def names_below(folder: Path) -> list[str] | None:
    """List a folder's files as sorted relative paths, without entering links. Return None if it is no folder."""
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
