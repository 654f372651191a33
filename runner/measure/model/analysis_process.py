"""Starting the analysis process so that a model which takes it over gains nothing.

It never gets the runner's variables. In bubblewrap it sees programs, Python and one folder, and has no network.
"""

import importlib.util
import os
import platform
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from runner.deadline import Deadline
from runner.errors import DaisyError
from runner.models.client import AnalysisClient, NotStartedError, T, command
from runner.models.protocol import Calls
from runner.partitions import seccomp
from runner.partitions.host import Launch
from runner.partitions.process import PipedProcess, start_here
from runner.probe.host import landlock, sandbox, step_python
from runner.resources import PACKAGE, resource_folder

_PASSED_ON = (
    *("LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "OMP_NUM_THREADS"),
    *("PYTHONHOME", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE"),
)
_SETTINGS = ("/etc/ld.so.cache", "/etc/alternatives")


def start_analysis(
    calls: type[T],
    folder: Path,
    deadline: Deadline,
    shown_as: str,
    *,
    hidden: Sequence[str],
    trusted: bool,
    gives_way: bool,
) -> AnalysisClient[T]:
    """Start the analysis process. It may write only to `folder`, and cannot see the runner's `hidden` files."""
    argv, env = command(calls.served_by, gives_way=gives_way), _environment(folder)
    _compile_bytecode(calls.served_by.partition(":")[0])
    try:
        return AnalysisClient(calls, _start_sandboxed(argv, env, folder, hidden), deadline, shown_as)
    except NotStartedError as error:
        if not trusted:
            raise DaisyError(
                f"A fork's model is read only in a sandbox, and the runner's machine has none ({error.reason}). "
                f'{sandbox.INSTALL} there, then use "daisy runs retry".'
            ) from None
    allowed = None
    if landlock.is_used():
        allowed = landlock.paths([*sandbox.PROGRAMS, *_libraries()], [str(folder)], list(hidden))
    return AnalysisClient(calls, start_here(Launch(argv, env, env["TMPDIR"], allowed=allowed)), deadline, shown_as)


def why_no_sandbox() -> str | None:
    """Start a sandbox, and return why that failed, if it did."""
    deadline = Deadline(60, "The sandbox did not start within a minute.")
    with tempfile.TemporaryDirectory() as folder:
        argv, env = command("builtins:object", gives_way=False), _environment(Path(folder))
        try:
            AnalysisClient(Calls, _start_sandboxed(argv, env, Path(folder), []), deadline, "").close()
        except NotStartedError as error:
            return error.reason
    return None


def _start_sandboxed(argv: list[str], env: dict[str, str], folder: Path, hidden: Sequence[str]) -> PipedProcess:
    """Start a process in bubblewrap. The process ends with the thread that starts it, which is the job's."""
    if shutil.which("bwrap") is None:
        raise NotStartedError(sandbox.NOT_INSTALLED)
    if (program := seccomp.no_links()) is None:
        raise NotStartedError(f"there is no filter for this Python on {platform.machine()}")
    line = sandbox.command_line(_libraries(), {}, {}, list(hidden), [], sandbox.PROGRAMS)
    line += ["--bind", str(folder), str(folder), "--bind", env["TMPDIR"], "/dev/shm", "--chdir", env["TMPDIR"]]
    # /dev and / are in memory, where files would not count against the process's memory cap.
    line += ["--remount-ro", "/dev", "--remount-ro", "/"]
    theirs, ours = os.pipe()
    with open(theirs, "rb"):
        with open(ours, "wb") as pipe:
            pipe.write(program)
        return PipedProcess([*line, "--unshare-net", "--seccomp", str(theirs), "--", *argv], env, theirs)


def _environment(folder: Path) -> dict[str, str]:
    (temporary := folder / "tmp").mkdir(exist_ok=True)
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    env |= {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(temporary), "TMPDIR": str(temporary)}
    # The compilers that the process starts are Python programs, and need these to find their packages.
    env["PYTHONUSERBASE"] = site.getuserbase()
    env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, _listed("PYTHONPATH")))
    return env | {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}


def _libraries() -> list[str]:
    """List the folders that Python needs. The rest of sys.path may hold the working folder or this package's clone."""
    installed = [os.path.abspath(path) for path in sys.path if path and any(Path(path).glob("*.dist-info"))]
    native = list(filter(os.path.isabs, _listed("LD_LIBRARY_PATH")))
    # A Python from a package manager in /opt links to its neighbours there.
    vendors = ["/opt"] if Path(sys.base_prefix).resolve().is_relative_to("/opt") else []
    ours = map(str, (PACKAGE, resource_folder("templates")))
    return [*_SETTINGS, *step_python.own_folders(), *installed, *native, *vendors, *ours]


def _listed(variable: str) -> list[str]:
    return list(filter(None, os.environ.get(variable, "").split(os.pathsep)))


def _compile_bytecode(module: str) -> None:
    """Compile a module's bytecode outside the sandbox if its installer did not. Otherwise every start would."""
    spec = importlib.util.find_spec(module)
    is_compiled = spec is None or spec.cached is None or os.path.exists(spec.cached)
    if not (is_compiled or sys.dont_write_bytecode) and os.access(PACKAGE, os.W_OK):
        subprocess.run([sys.executable, "-Pc", f"import {module}"], capture_output=True, check=False)
