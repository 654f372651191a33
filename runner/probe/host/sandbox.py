"""The bubblewrap sandbox: what a step, or the analysis process, sees of the machine."""

import contextlib
import functools
import glob
import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

INSTALL = 'Install bubblewrap (for example "sudo apt-get install bubblewrap")'
NOT_INSTALLED = "bubblewrap is not installed"

PROGRAMS = ("/usr", "/sys", "/nix", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Programs and their settings. Home folders, /run, /var and /tmp hold keys and sockets, and stay out.
SYSTEM = (*PROGRAMS, "/etc", "/opt")
_OPTIONS = ("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
# The devices of NVIDIA's cards, a Jetson, AMD's and Intel's GPUs, and WSL, in that order.
_GPUS = ("nvidia*", "nvhost*", "nvmap", "nvgpu", "kfd", "dri/renderD*", "dxg")


@functools.cache
def why_unavailable() -> str | None:
    """Try bubblewrap, and return why it fails, if it does. Some distributions ship it but forbid its namespaces."""
    if shutil.which("bwrap") is None:
        return NOT_INSTALLED
    trial = subprocess.run([*command_line([], {}, {}, [], []), "true"], capture_output=True, check=False)
    if trial.returncode == 0:
        return None
    return f"bubblewrap cannot start here ({trial.stderr.decode(errors='replace').strip()[:200]})"


def is_visible(path: str, shared: Iterable[str]) -> bool:
    return _is_in(path, (*SYSTEM, *shared))


def gpu_devices() -> list[str]:
    return [path for pattern in _GPUS for path in sorted(glob.glob(f"/dev/{pattern}"))]


def private_settings(folder: str) -> list[str]:
    """List what this user can read below the folder and others cannot, such as a key or a service's variables."""
    return sorted(_private(folder))


def command_line(
    shared: list[str],
    writable: dict[str, str],
    read_only: dict[str, str],
    hidden: list[str],
    devices: list[str],
    system: Sequence[str] | None = None,
) -> list[str]:
    """Return bubblewrap's command. `shared` paths appear read-only, and `hidden` ones only show what is shared."""
    argv = [shutil.which("bwrap") or "bwrap", *_OPTIONS, "--proc", "/proc", "--dev", "/dev"]
    for device in devices:
        argv += ["--dev-bind", device, device]
    for inside, folder in writable.items():
        argv += ["--bind", folder, inside]
    within = [path for path in shared if _is_below(path, hidden)]
    system = system or (*SYSTEM, os.path.realpath("/etc/resolv.conf"))
    shown: list[str] = []
    bound: list[str] = []
    for path in (*system, *sorted(set(shared) - set(within))):
        if _is_in(path, shown) or not os.path.exists(path):
            continue
        shown.append(path)
        if path in SYSTEM and os.path.islink(path):
            argv += ["--symlink", os.readlink(path), path]
        else:
            argv += ["--ro-bind", path, path]
            bound.append(path)
    for secret in (path for path in hidden if os.path.exists(path) and not _is_below(path, hidden)):
        for path in showings(secret, bound):
            argv += ["--tmpfs", path] if os.path.isdir(secret) else ["--ro-bind", os.devnull, path]
    for inside, source in ({path: path for path in within if os.path.exists(path)} | read_only).items():
        argv += ["--ro-bind", source, inside]
    return argv


def showings(hidden: str, shared: list[str]) -> list[str]:
    """Return the paths at which `hidden` would be visible below the shared folders."""
    real = {path: os.path.realpath(path) for path in shared}
    return [str(path / Path(hidden).relative_to(at)) for path, at in real.items() if Path(hidden).is_relative_to(at)]


def _is_in(path: str, roots: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{root.rstrip('/')}/") for root in roots)


def _is_below(path: str, roots: Iterable[str]) -> bool:
    return _is_in(os.path.dirname(path.rstrip("/")), roots)


def _private(folder: str) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in (entry for entry in entries if not entry.is_symlink()):
            others, ours = (stat.S_IXOTH, os.X_OK) if entry.is_dir() else (stat.S_IROTH, os.R_OK)
            with contextlib.suppress(FileNotFoundError):
                if not entry.stat().st_mode & others:
                    yield from [entry.path] if os.access(entry, ours) else []
                elif entry.is_dir():
                    yield from _private(entry.path)
