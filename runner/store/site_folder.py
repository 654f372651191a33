"""Making a folder of the user's hold the site, without touching anything else in it."""

import contextlib
import filecmp
import os
from pathlib import Path, PurePosixPath

from runner.errors import InputError
from runner.files import copy_file, names_below
from runner.store.site_mark import MARK, marked_in, write_mark


def copy_site(site: Path, folder: Path) -> None:
    names = [name for name in names_below(site) or [] if name != MARK]
    mark = folder / MARK
    ours = marked_in(mark.read_bytes() if mark.exists() else b"")
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            raise InputError(f"{folder / name} was not published by daisy, and would be lost. Choose another folder.")
    write_mark(folder, {*ours, *names})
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
    write_mark(folder, set(names))
