"""The folders of a workspace, the caches that outlast them, and what crashed jobs leave behind."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

from .lock import holding
from .trees import remove_tree

PROBE = "daisy_probe"
"""The name of this whole package on a board and in a workspace. It has only the probe's modules there."""
PROBE_FILES = ("probe/*.py", "runtimes/*/probe*.py")
STUCK = ".stuck"
# Large stored files are mounted one by one instead of copied. Hard links would be cheaper still, but onnx
# refuses external data that has more than one.
MOUNT_FROM_BYTES = 4_000_000
MAX_MOUNTS = 200


def lay_out(folder: str) -> None:
    """Create a workspace's folders. No mounted folder is inside another, where a step could replace it with a link."""
    for name in ("tmp", "scratch/home"):
        Path(folder, name).mkdir(parents=True)
    package = Path(__file__).parents[2]
    for source in (file for pattern in PROBE_FILES for file in package.glob(pattern)):
        for file in (source, *source.parent.glob(f"__pycache__/{source.stem}.*.pyc")):
            copy = Path(folder, "scratch/probe", PROBE, file.relative_to(package))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            os.utime(copy, (file.stat().st_mtime,) * 2)  # Bytecode is used only for a source of the same age.


def fill_data(folder: str, sources: dict[str, str], programs: list[str], may_mount: bool) -> list[str]:
    """Copy the stored files into `folder`. Return the names of those that are only placeholders, to be mounted over."""
    executable = set(programs)
    sizes = {name: os.path.getsize(source) for name, source in sources.items() if may_mount and name not in executable}
    largest = sorted(sizes, key=lambda name: -sizes[name])[:MAX_MOUNTS]
    mounted = {name for name in largest if sizes[name] >= MOUNT_FROM_BYTES}
    os.mkdir(folder)
    for name, source in sources.items():
        copy = Path(folder, name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.touch(0o755 if name in executable else 0o644)
        if name not in mounted:
            shutil.copyfile(source, copy)
    return sorted(mounted)


def open_cache(lasting: str | None, may_change: bool, throwaway: str) -> str:
    """Return the cache folder that steps get: the lasting one, a copy of it, or an empty one."""
    if lasting:
        (caches := Path(lasting).parents[1]).mkdir(parents=True, exist_ok=True)
        with holding(caches):
            os.makedirs(lasting, exist_ok=True)
            os.utime(os.path.dirname(lasting))
        if may_change:
            return lasting
        with contextlib.suppress(shutil.Error):  # Unreadable files are left out.
            shutil.copytree(lasting, throwaway, symlinks=True, copy_function=_copy_if_plain)
    os.makedirs(throwaway, exist_ok=True)
    return throwaway


def clear_away(folder: Path) -> None:
    """Remove a job's folder. If a killed container left files of root's there, mark it for the next container."""
    remove_tree(folder)
    if folder.suffix != STUCK:
        with contextlib.suppress(OSError):
            folder.rename(folder.with_suffix(STUCK))


def stuck_folders(root: str) -> list[str]:
    """Try again to remove the marked folders, and return those that remain."""
    for folder in Path(root).glob(f"work/*{STUCK}"):
        remove_tree(folder)
    return [str(folder) for folder in Path(root).glob(f"work/*{STUCK}")]


def end_steps(folder: Path) -> None:
    """Kill steps that outlived the runner because their keeper was killed too. A sandbox ends with its keeper."""
    mark = os.fsencode(f"\0DAISY_DATA={folder}/")
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else []):
        with contextlib.suppress(OSError):
            if mark in b"\0" + Path("/proc", name, "environ").read_bytes():
                os.kill(int(name), signal.SIGKILL)


def _copy_if_plain(source: str, destination: str) -> None:
    if os.path.isfile(source):
        shutil.copy2(source, destination)
