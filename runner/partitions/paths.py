"""From a path as a workspace's processes see it to the file on the host, without ever leaving."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from runner.errors import InputError

MAX_LINKS = 40


def host_path(path: str, roots: Mapping[str, Path]) -> Path:
    """`roots` maps folders (or single files) of the workspace to the host.

    Links are followed by hand, as the workspace would see them: on the host, one that a step pointed at /etc
    would lead to the host's own files.
    """
    pending = list(reversed(PurePosixPath(path).parts[1:]))
    current, links = PurePosixPath("/"), 0
    while pending:
        part = pending.pop()
        current = current.parent if part == ".." else current / part
        on_host = _mapped(current, roots)
        if on_host is not None and str(current) not in roots and on_host.is_symlink():
            links += 1
            if links > MAX_LINKS:
                raise InputError(f"{path} is a loop of symbolic links. Point it at a real file.")
            pending += reversed((current.parent / os.readlink(on_host)).parts[1:])
            current = PurePosixPath("/")
    found = _mapped(current, roots)
    if found is None:
        raise InputError(
            f"{path} leads outside the checkout and /data. Commit the file, or put it into the repository's "
            'storage with "daisy storage put".'
        )
    return found


def _mapped(path: PurePosixPath, roots: Mapping[str, Path]) -> Path | None:
    root = next((root for root in (path, *path.parents) if str(root) in roots), None)
    return None if root is None else roots[str(root)] / path.relative_to(root)
