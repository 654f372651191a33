"""Making a folder of the user's hold a site. Only files that we wrote, and that are unchanged, are ever replaced."""

import contextlib
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.errors import InputError
from runner.files import copy_file, names_below
from runner.store.site_mark import MARK, Written, digest_of, marked_in, why_not_ours, write_mark


@dataclass(frozen=True)
class SiteFolder:
    folder: Path
    mark: str = MARK
    remedy: str = "Move it away, or publish to another folder."

    def written(self) -> Written:
        mark = self.folder / self.mark
        return marked_in(mark.read_bytes() if mark.exists() else b"", lambda name: digest_of(self.folder / name))

    def reserve(self, written: Written, names: Iterable[str]) -> None:
        """Check that a site with these files can take the place of the `written` ones, and mark the folder."""
        self._refuse_losses([*names, *written], written)
        write_mark(self.folder / self.mark, written)

    def copy(self, site: Path, keep: Collection[str] = ()) -> None:
        """Copy `site` here and remove our other files, except those in `keep`. A refusal changes nothing."""
        old = self.written()
        names = [name for name in names_below(site) or [] if name != self.mark]
        new = {n: old[n] for n in names if len(old.get(n, ())) == 1 and _is_copy(site / n, self.folder / n)}
        due = {name: digest_of(site / name) or "" for name in names if name not in new}
        new |= {name: old[name] for name in keep if name in old} | {name: {due[name]} for name in due}
        both = old | {name: {digest, *old.get(name, ())} for name, digest in due.items()}
        stale = old.keys() - new.keys()
        self._refuse_losses([*due, *stale], old, both)
        write_mark(self.folder / self.mark, both)  # So that a crash leaves every file known.
        for name in sorted(due, key=lambda name: -name.count("/")):  # So that no list links to a page yet to come.
            source, copy = site / name, self.folder / name
            if digest_of(copy) != due[name]:
                copy_file(source, copy)
            os.utime(copy, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))
        for name in stale:
            (self.folder / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for parent in PurePosixPath(name).parents[:-1]:
                    (self.folder / parent).rmdir()
        write_mark(self.folder / self.mark, new)

    def _refuse_losses(self, names: Iterable[str], written: Written, replaceable: Written | None = None) -> None:
        for name in names:
            file = self.folder / name
            for parent in file.parents[: name.count("/") + 1]:
                if os.path.lexists(parent) and not parent.is_dir():
                    raise InputError(f"{parent} is not a folder, and daisy needs one of that name. {self.remedy}")
            if os.path.lexists(file) and digest_of(file) not in (replaceable or written).get(name, ()):
                raise InputError(f"{file} {why_not_ours(name, written)}, and would be lost. {self.remedy}")


def _is_copy(source: Path, copy: Path) -> bool:
    """Tell by size and time, so that a large site is not read each time."""
    if not copy.is_file():
        return False
    ours, theirs = source.stat(), copy.lstat()
    return (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)
