"""The bubblewrap sandbox: what a step sees of the machine."""

import functools
import glob
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

INSTALL = 'Install bubblewrap (for example "sudo apt-get install bubblewrap")'

# Programs and their settings. Home folders, /run, /var and /tmp hold keys and sockets, and stay out.
_SYSTEM = ("/usr", "/etc", "/opt", "/sys", "/nix", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_OPTIONS = ("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
# NVIDIA's cards, then a Jetson's, then AMD's and Intel's, then WSL's.
_GPUS = ("nvidia*", "nvhost*", "nvmap", "nvgpu", "kfd", "dri/renderD*", "dxg")


@functools.cache
def why_unavailable() -> str | None:
    """Found out by trying, since some distributions ship bubblewrap and forbid the namespaces it needs."""
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed"
    trial = subprocess.run([*command_line([], {}, {}, None, []), "true"], capture_output=True, check=False)
    if trial.returncode == 0:
        return None
    return f"bubblewrap cannot start here ({trial.stderr.decode(errors='replace').strip()[:200]})"


def is_visible(path: str, shared: Iterable[str]) -> bool:
    return any(Path(path).is_relative_to(root) for root in (*_SYSTEM, *shared))


def gpu_devices() -> list[str]:
    return [path for pattern in _GPUS for path in sorted(glob.glob(f"/dev/{pattern}"))]


def command_line(
    shared: list[str], writable: dict[str, str], read_only: dict[str, str], hidden: str | None, devices: list[str]
) -> list[str]:
    """`shared` host paths appear read-only at their own place. Of `hidden`, only what is itself shared does."""
    argv = [shutil.which("bwrap") or "bwrap", *_OPTIONS, "--proc", "/proc", "--dev", "/dev"]
    for device in devices:
        argv += ["--dev-bind", device, device]
    for inside, folder in writable.items():
        argv += ["--bind", folder, inside]
    within = [path for path in shared if hidden and Path(hidden) in Path(path).parents]
    bound: list[str] = []
    for path in (*_SYSTEM, os.path.realpath("/etc/resolv.conf"), *sorted(set(shared) - set(within))):
        if path in _SYSTEM and os.path.islink(path):
            argv += ["--symlink", os.readlink(path), path]
        elif os.path.exists(path) and (path in _SYSTEM or not is_visible(path, bound)):
            argv += ["--ro-bind", path, path]
            bound.append(path)
    for path in showings(hidden, bound) if hidden else []:
        argv += ["--tmpfs", path]
    for inside, source in ({path: path for path in within if os.path.exists(path)} | read_only).items():
        argv += ["--ro-bind", source, inside]
    return argv


def showings(hidden: str, shared: list[str]) -> list[str]:
    """Where `hidden` would be seen below the shared folders."""
    real = {path: os.path.realpath(path) for path in shared}
    return [str(path / Path(hidden).relative_to(at)) for path, at in real.items() if Path(hidden).is_relative_to(at)]
