"""Running a code generator. They lose or mangle names, so nodes go by nNUMBERn, which can be found in what is left."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import onnx

from runner.errors import DaisyError, one_line

_CLUTTER = re.compile(r"\x1b\[\d+m|^[\w.]+Error: | in /\S+")


def number_nodes(model: onnx.ModelProto) -> list[str]:
    """Returns the names that they had."""
    names = [node.name for node in model.graph.node]
    for number, node in enumerate(model.graph.node):
        node.name = f"n{number}n"
    return names


def run_generator(arguments: list[str], folder: Path, names: list[str], env: Mapping[str, str] | None = None) -> None:
    """`arguments` are Python's. A failure is told by its last line of output, with the nodes' own `names`."""
    done = subprocess.run(
        [sys.executable, "-P", *arguments],
        cwd=folder,
        env={**os.environ, **(env or {})},
        input="",
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        lines = (done.stdout + done.stderr).strip().splitlines()
        reason = _CLUTTER.sub("", lines[-1]) if lines else f"status {done.returncode}"
        own = {f"n{number}n": name for number, name in enumerate(names)}
        raise DaisyError(one_line(re.sub(r"\bn\d+n", lambda found: own.get(found[0], found[0]), reason), 300))
