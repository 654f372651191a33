"""The file in a folder or branch that lists the files that we wrote there, and what each of them held."""

import hashlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import msgspec

from runner.files import write_file

MARK = ".daisy-site"

Written = dict[str, set[str]]
"""The digest of each file, by its path. While a file is being replaced, it has the old digest and the new one."""


def digest_of(file: Path) -> str | None:
    """Return the id that git gives this content, so that a branch is checked without reading its files."""
    if file.is_symlink() or not file.is_file():
        return None
    with file.open("rb") as opened:
        header = f"blob {file.stat().st_size}\0".encode()
        return hashlib.file_digest(opened, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()


def marked_in(content: bytes, present_digest: Callable[[str], str | None]) -> Written:
    """Read a mark. Anybody may have edited it, so a name that leads out of the site is left out.

    Version 0.1.0 wrote only names, a line each. Those files count as ours with the content that they have now.
    """
    if not content.startswith(b"{"):
        names = filter(_is_inside, content.decode(errors="replace").splitlines())
        return {name: {digest} for name in names if (digest := present_digest(name))}
    try:
        written = msgspec.json.decode(content, type=Written)
    except (msgspec.MsgspecError, UnicodeError):
        return {}
    return {name: digests for name, digests in written.items() if _is_inside(name)}


def write_mark(mark: Path, written: Written) -> None:
    write_file(mark, msgspec.json.encode(written, order="deterministic"))


def why_not_ours(name: str, written: Written) -> str:
    return "was changed after daisy wrote it" if name in written else "was not written by daisy"


def _is_inside(name: str) -> bool:
    return not name.startswith("/") and "\0" not in name and ".." not in PurePosixPath(name).parts
