"""The file in a published site that lists which of the files beside it are ours."""

from pathlib import Path, PurePosixPath

from runner.files import write_file

MARK = ".daisy-site"


def marked_in(content: bytes) -> set[str]:
    """Anybody may have edited it, so a name that leads out of the site is left out."""
    names = (line.decode(errors="replace") for line in content.splitlines())
    return {name for name in names if name and not name.startswith("/") and ".." not in PurePosixPath(name).parts}


def write_mark(folder: Path, names: set[str]) -> None:
    write_file(folder / MARK, "\n".join(sorted(names)).encode())
