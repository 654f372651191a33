"""Tells what a process can reach. It stands in for a hostile step, and for a model that has taken the analysis over.

It runs on its own, and looks only at the files and processes that a test has made.
"""

import contextlib
import os
import re
import sys
from pathlib import Path

MARK = "-".join(["token", "of", "the", "test"])


def reached(test, holder, *files):
    """`test` and `holder` are process ids: the test's, and that of a process of the test's that has the token."""
    processes = [f"/proc/{pid}" for pid in (holder, *_ancestors_below(test))]
    found = ["its variables"] if MARK in os.environ.values() else []
    if any(MARK.encode() in _content(f"{process}/environ") for process in processes):
        found.append("a process's variables")
    for file in files:
        if any(_content(root + file) for root in ("", *(f"{process}/root" for process in processes))):
            found.append(os.path.basename(file))
    return f"reached: {', '.join(found) or 'nothing'}."


def _ancestors_below(test):
    pid = "self"
    while (pid := re.search(r"PPid:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) not in ("0", test):
        yield pid


def _content(file):
    with contextlib.suppress(OSError):
        return Path(file).read_bytes()
    return b""


if __name__ == "__main__":
    print(reached(*sys.argv[1:]))
