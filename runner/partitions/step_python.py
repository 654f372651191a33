"""The Python that steps get when the partition names none.

It is a throwaway virtual environment laid over the runner's own: steps can import numpy, onnx and ONNX
Runtime at once, and what they install lands in the workspace and is what gets measured.
"""

import os
import site
import sys
import sysconfig
from pathlib import Path

from runner.resources import PACKAGE, resource_folder

_NEEDED = ("numpy", "onnxruntime")
_PIP = """\
#!/bin/sh
python="$(dirname "$0")/python"
"$python" -c 'import pip' 2>/dev/null || "$python" -m ensurepip >/dev/null
exec "$python" -m pip "$@"
"""
_DAISY = '#!/bin/sh\nexec "$(dirname "$0")/python" -P -m runner "$@"\n'


def make_step_python(folder: Path) -> None:
    base = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    places = {"base": str(folder), "platbase": str(folder)}
    packages = Path(sysconfig.get_path("purelib", "venv", places))
    packages.mkdir(parents=True)
    (folder / "bin").mkdir()
    (folder / "pyvenv.cfg").write_text(f"home = {base.parent}\ninclude-system-site-packages = false\n")
    lines = [f"import site; site.addsitedir({path!a})\n" for path in _package_folders()]
    (packages / "runner.pth").write_text("".join(lines))
    for name in ("python", "python3"):
        (folder / "bin" / name).symlink_to(base)
    for name, script in (("pip", _PIP), ("pip3", _PIP), ("daisy", _DAISY)):
        (folder / "bin" / name).write_text(script)
        (folder / "bin" / name).chmod(0o755)


def own_folders() -> list[str]:
    """What a sandbox must show for that environment to work."""
    ours = [PACKAGE, resource_folder("schemas"), resource_folder("templates"), *_package_folders()]
    return [*map(str, ours), *interpreter_folders(sys.executable), sys.base_prefix]


def interpreter_folders(python: str) -> list[str]:
    """The installation that an interpreter belongs to, and that of each link on the way to the real one."""
    folders: list[str] = []
    while os.path.isabs(python) and len(folders) < 10:
        prefix = Path(python).parent.parent
        is_installation = (prefix / "pyvenv.cfg").exists() or any(prefix.glob("lib/python3*/os.py"))
        folders.append(str(prefix) if is_installation and prefix != prefix.parent else python)
        if not os.path.islink(python):
            break
        python = os.path.normpath(Path(python).parent / os.readlink(python))
    return folders


def _package_folders() -> list[str]:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    # Ours may also come through PYTHONPATH or a .pth file.
    elsewhere = [path for path in sys.path if path and any(Path(path, name).is_dir() for name in _NEEDED)]
    return [path for path in dict.fromkeys([*user, *site.getsitepackages(), *elsewhere]) if os.path.isdir(path)]
