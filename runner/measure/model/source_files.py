"""Giving layers their modules and source lines, and finding those lines' files in the repository."""

import contextlib
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from runner.results.model import Layer, Model, SourceLine, SourceNode

MAX_FILE_BYTES = 2_000_000
LINES_BACK = 3
_NOT_OWN = {"site-packages", "dist-packages", ".."}


def add_sources(model: Model, layers: list[Layer], root: Path) -> None:
    """Give each layer its main node's module and line. A path becomes relative if it lies in the repository.

    The model may have been exported in another clone. That clone is taken to be the folder below which the most of its
    files are also files of `root`, and long enough to have their lines.
    """
    last_lines: dict[str, int] = defaultdict(int)
    for source in filter(None, (node.source for node in model.nodes)):
        last_lines[source.file] = max(last_lines[source.file], source.line)
    clones: dict[tuple[str, ...], dict[str, tuple[str, list[str]]]] = defaultdict(dict)
    for file, last in last_lines.items():
        parts = PurePosixPath(file).parts
        for start in range(file.startswith("/"), 0 if _NOT_OWN.intersection(parts) else len(parts)):
            if len(lines := _lines(root, end := "/".join(parts[start:]))) >= max(last, 1):
                clones[parts[:start]][file] = end, lines
    found = clones[max(clones, key=lambda folder: (len(clones[folder]), -len(folder)), default=())]
    nodes = {node.id: node for node in model.nodes}
    for node in model.nodes:
        if node.source:
            file, lines = found.get(node.source.file, (f"/{node.source.file.lstrip('/')}", []))
            node.source = SourceLine(file, _own_line(node, node.source.line, lines))
    for layer in layers:
        if main := nodes.get(layer.main_node or ""):
            layer.module, layer.source = main.module, main.source


def _lines(root: Path, name: str) -> list[str]:
    """Return no lines unless it is a file of the repository itself, and not a link out of it."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        file = (root / name).resolve()
        if file.is_relative_to(root.resolve()) and file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            return file.read_text(errors="replace").split("\n")
    return []


def _own_line(node: SourceNode, line: int, lines: list[str]) -> int:
    """A node with a folded BatchNorm has the BatchNorm's line. Its own is the nearest above that calls its module."""
    if node.content and node.module:
        call = re.compile(rf"\.{re.escape(node.module.rpartition('.')[2])}\(")
        for number in range(min(line, len(lines)), max(0, line - LINES_BACK - 1), -1):
            if call.search(lines[number - 1]):
                return number
    return line
