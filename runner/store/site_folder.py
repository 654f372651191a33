"""Making a folder of the user's hold the site, without touching anything else in it."""

import contextlib
import filecmp
import os
from pathlib import Path, PurePosixPath

from runner.errors import InputError
from runner.files import copy_file, names_below, write_file

MARK = ".daisy-site"
"""It lists the files that are ours."""


def copy_site(site: Path, folder: Path) -> None:
    names = [name for name in names_below(site) or [] if name != MARK]
    mark = folder / MARK
    listed = mark.read_text(errors="replace").split("\n") if mark.exists() else []
    ours = {name for name in listed if name and not name.startswith("/") and ".." not in PurePosixPath(name).parts}
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            raise InputError(f"{folder / name} was not published by daisy, and would be lost. Choose another folder.")
    write_list(mark, {*ours, *names})
    filecmp.clear_cache()
    for name in sorted(names, key=lambda name: -name.count("/")):  # So that no list links to a page yet to come.
        source, copy = site / name, folder / name
        if not copy.exists() or not filecmp.cmp(source, copy):
            copy_file(source, copy)
            os.utime(copy, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))
    for name in ours.difference(names):
        (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (folder / parent).rmdir()
    write_list(mark, set(names))


def write_list(mark: Path, names: set[str]) -> None:
    write_file(mark, "\n".join(sorted(names)).encode())
