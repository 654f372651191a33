"""What is installed on a machine for its jobs: conda's Pythons, and the packages that a board lacks."""

import contextlib
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from ..protocol import RefusalError
from .lock import holding
from .step_python import find
from .trees import remove_tree

_CONDAS = ("micromamba", "mamba", "conda")


def conda_python(root: str, version: str) -> str | None:
    """Return the prefix of that Python if it is installed, and mark it as used now."""
    link = _conda_link(root, version)
    with contextlib.suppress(FileNotFoundError), holding(link.parent):
        prefix = link.resolve(strict=True)
        if prefix.parent.parent == link.parent.resolve():
            os.utime(prefix.parent)
        return str(prefix)
    return None


def conda_command(root: str, version: str) -> tuple[list[str], str]:
    """Return the command that installs a Python, and its prefix. It cannot be moved, so a link marks it complete."""
    known = (os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE"), *_CONDAS, "~/.local/bin/micromamba")
    program = next(filter(None, (find(name) for name in known if name)), None)
    if program is None:
        raise RefusalError('"conda" needs micromamba or conda on the partition\'s machine. Install one of them there.')
    link = _conda_link(root, version)
    link.parent.mkdir(parents=True, exist_ok=True)
    prefix = os.path.join(tempfile.mkdtemp(prefix=f"{link.name}-", dir=link.parent), "prefix")
    options = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
    return [program, "create", *options, f"python={version}", "pip"], prefix


def settle_conda(root: str, version: str, prefix: str, succeeded: bool) -> None:
    link = _conda_link(root, version)
    if succeeded and not link.exists():
        link.unlink(missing_ok=True)
        link.symlink_to(prefix)
    else:
        remove_tree(Path(prefix).parent)


def packages_folder(root: str) -> str:
    return f"{root}/packages/{sys.implementation.cache_tag}"


def pip_command(root: str, names: list[str]) -> list[str] | None:
    """Return the command that installs the `names` that this Python lacks into our folder, or None if it has all."""
    missing = [name for name in names if importlib.util.find_spec(name) is None]
    if missing and importlib.util.find_spec("pip") is None:
        raise RefusalError(f'{sys.executable} has no pip. Install it there ("sudo apt-get install python3-pip").')
    options = ["--disable-pip-version-check", "--no-input", "--upgrade", "--target", packages_folder(root)]
    return [sys.executable, "-m", "pip", "install", *options, *missing] if missing else None


def _conda_link(root: str, version: str) -> Path:
    return Path(root, "environments", f"python-{version}")
