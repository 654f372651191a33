"""The bubblewrap sandbox: what a step sees of this machine."""

import functools
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

INSTALL = 'Install bubblewrap (for example "sudo apt-get install bubblewrap")'

# Programs and their settings. Home folders, /run, /var and /tmp hold keys and sockets, and stay out.
_SYSTEM = ("/usr", "/etc", "/opt", "/sys", "/nix", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_OPTIONS = ("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session", "--cap-drop", "ALL")


@functools.cache
def why_unavailable() -> str | None:
    """Found out by trying, since some distributions ship bubblewrap and forbid the namespaces it needs."""
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed"
    trial = subprocess.run([*command_line([], {}, {}, None), "true"], capture_output=True, check=False)
    if trial.returncode == 0:
        return None
    return f"bubblewrap cannot start here ({trial.stderr.decode(errors='replace').strip()[:200]})"


def is_visible(path: str, shared: Iterable[str]) -> bool:
    return any(Path(path).is_relative_to(root) for root in (*_SYSTEM, *shared))


def command_line(
    shared: Iterable[str], writable: Mapping[str, Path], read_only: Mapping[str, Path], hidden: Path | None
) -> list[str]:
    """`shared` host paths appear read-only at their own place; `hidden` never does, even below one of them."""
    argv = [shutil.which("bwrap") or "bwrap", *_OPTIONS, "--proc", "/proc", "--dev", "/dev"]
    for inside, folder in writable.items():
        argv += ["--bind", str(folder), inside]
    bound: list[str] = []
    for path in (*_SYSTEM, os.path.realpath("/etc/resolv.conf"), *sorted(shared)):
        if path in _SYSTEM and os.path.islink(path):
            argv += ["--symlink", os.readlink(path), path]
        elif os.path.exists(path) and (path in _SYSTEM or not is_visible(path, bound)):
            argv += ["--ro-bind", path, path]
            bound.append(path)
    for path in bound:
        if hidden and hidden.is_relative_to(real := os.path.realpath(path)):
            argv += ["--tmpfs", str(path / hidden.relative_to(real))]
    for inside, source in read_only.items():
        argv += ["--ro-bind", str(source), inside]
    return argv
