"""The first thing that a board runs. It is sent as text, and unpacks the probe into a new folder for the job."""

import fcntl
import importlib
import os
import sys
import tempfile

MARKER = ".daisy-runner"


def boot(root: str, package: str, sources: "dict[str, str]", silence: float) -> None:
    if sys.version_info[:2] < (3, 10):  # noqa: UP036
        sys.exit("its Python is " + sys.version.split()[0] + ', and 3.10 or later is needed. Set "python" to one')
    root = os.path.realpath(os.path.expanduser(root))
    work = os.path.join(root, "work")
    try:
        os.makedirs(root, 0o700, exist_ok=True)
        # Old files are removed from this folder, so it must never have held anybody else's.
        names = set(os.listdir(root)) - {"lost+found"}
        if names and MARKER not in names:
            sys.exit(root + ' holds other files. Set "folder" to a new or an empty one')
        open(os.path.join(root, MARKER), "a").close()
        os.makedirs(work, exist_ok=True)
        # The job's folder gets its real name only once it is locked, since other agents remove unlocked folders.
        hidden = tempfile.mkdtemp(prefix=".", dir=work)
        fcntl.flock(os.open(hidden, os.O_RDONLY), fcntl.LOCK_EX)
        folder = os.path.join(work, os.path.basename(hidden)[1:])
        os.rename(hidden, folder)
        for name, text in sources.items():
            path = os.path.join(folder, package, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        sys.exit(root + " cannot be written (" + str(error.strerror) + '). Make room, or set "folder" to another')
    sys.path.insert(0, folder)
    importlib.import_module(package + ".probe.host.agent").serve(root, folder, silence)
