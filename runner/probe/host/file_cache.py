"""Files kept under their SHA-256 on a board or a fleet's worker, so that each travels there only once."""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from ..protocol import RefusalError
from .checksums import CHUNK_BYTES, Checks, digest
from .lock import holding

KEEP_SECONDS = 30 * 86400
SPARE_BYTES = 200_000_000
_OURS = re.compile(r"[0-9a-f]{64}|\w+\.partial")

Entry = tuple[str, str, str]
"""A tree's entry: "folder", "file", "program" or "link"; its path; and its hash or target. Paths are URL-quoted."""


def describe_tree(folder: Path, check: Callable[[], object]) -> tuple[list[Entry], dict[str, Path]]:
    """Return a folder's entries, parents first, and a file for each hash."""
    entries, files = [], {}
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *names)):
            check()
            name, mode = quote(os.fsencode(path.relative_to(folder))), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                entries.append(("link", name, quote(os.fsencode(os.readlink(path)))))
            elif stat.S_ISDIR(mode):
                entries.append(("folder", name, ""))
            elif stat.S_ISREG(mode):
                files[sha256 := digest(path)] = path
                entries.append(("program" if mode & stat.S_IXUSR else "file", name, sha256))
    return entries, files


def build_tree(cache: str, folder: str, entries: list[Entry]) -> None:
    """Build a tree from copies, so steps cannot change the cache. Links come last, so none is written through."""
    os.makedirs(folder, exist_ok=True)
    for kind, name, content in sorted(entries, key=lambda entry: entry[0] == "link"):
        path = os.path.join(os.fsencode(folder), unquote_to_bytes(name))
        if kind == "link":
            os.symlink(unquote_to_bytes(content), path)
        elif kind == "folder":
            os.mkdir(path)
        else:
            shutil.copyfile(os.path.join(cache, content), path)
            os.chmod(path, 0o755 if kind == "program" else 0o644)


def lacking(cache: str, sizes: dict[str, int], in_use_since: float) -> list[str]:
    """Return the hashes that are missing or damaged, and free enough disk space for those files and a copy."""
    os.makedirs(cache, exist_ok=True)
    checks = Checks(Path(cache).parent)
    with holding(Path(cache)):
        missing = [sha256 for sha256 in sizes if not checks.is_whole(Path(cache, sha256), touch=True)]
    if missing:
        _make_space(cache, sum(sizes[sha256] for sha256 in missing), in_use_since)
    return missing


def pack(files: Iterable[tuple[str, Path]]) -> Iterator[bytes]:
    """Yield each file as a line with its hash and size, followed by its content."""
    for sha256, path in files:
        with path.open("rb") as file:
            yield f"{sha256} {os.fstat(file.fileno()).st_size}\n".encode()
            while chunk := file.read(CHUNK_BYTES):
                yield chunk


def unpack(cache: str, chunks: Iterator[bytes]) -> None:
    """Read what `pack` wrote, and keep each file that arrives whole."""
    pending = b""
    while pending := pending or next(chunks, b""):
        while b"\n" not in pending[:100]:
            pending += _more(chunks)
        line, _, pending = pending.partition(b"\n")
        sha256, left, found = line.split()[0].decode(), int(line.split()[1]), hashlib.sha256()
        descriptor, partial = tempfile.mkstemp(".partial", dir=cache)
        try:
            with open(descriptor, "wb") as file:
                while left:
                    pending = pending or _more(chunks)
                    part, pending = pending[:left], pending[left:]
                    found.update(part)
                    left -= file.write(part)
            if found.hexdigest() != sha256:
                raise RefusalError("A file changed while it was being sent. Run the job again.")
            os.chmod(partial, 0o444)
            os.replace(partial, os.path.join(cache, sha256))
        finally:
            Path(partial).unlink(missing_ok=True)


def main() -> None:
    """Receive files on standard input."""
    try:
        unpack(sys.argv[1], iter(lambda: os.read(0, CHUNK_BYTES), b""))
    except (OSError, RefusalError) as error:
        sys.exit(str(error))


def _more(chunks: Iterator[bytes]) -> bytes:
    if chunk := next(chunks, b""):
        return chunk
    raise RefusalError("A file was cut off while it was being sent. Run the job again.")


def _make_space(cache: str, needed: int, in_use_since: float) -> None:
    """Remove what was not used for a month and, while the disk is short, what was used longest ago."""
    used = {}
    for file in filter(lambda file: _OURS.fullmatch(file.name), Path(cache).iterdir()):
        with contextlib.suppress(FileNotFoundError):
            used[file] = file.stat().st_mtime
    for file in sorted(used, key=lambda file: used[file]):
        is_short = shutil.disk_usage(cache).free < 2 * needed + SPARE_BYTES
        if used[file] >= in_use_since - 1 or not (is_short or used[file] < time.time() - KEEP_SECONDS):
            break
        file.unlink(missing_ok=True)
    if (free := shutil.disk_usage(cache).free) < needed:
        raise RefusalError(
            f"{cache} has {free / 1e6:,.0f} MB free, and the job's files need {needed / 1e6:,.0f} MB. Make room there."
        )
