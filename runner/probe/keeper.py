"""Runs a program so that nothing it started outlives it or the runner: what a sandbox gives for free.

Arguments: the number of a pipe that the runner holds open, then the program and its arguments.
"""

import contextlib
import os
import signal
import sys
import threading

from .descendants import adopt_orphans, end_descendants

NOT_FOUND = 127


def main() -> None:
    lifeline, argv = int(sys.argv[1]), sys.argv[2:]
    os.set_inheritable(lifeline, False)
    adopt_orphans()
    try:
        # Python ignores these two signals, and a program would inherit that.
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=defaults)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(NOT_FOUND)

    def kill_group() -> None:
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)

    def watch() -> None:
        os.read(lifeline, 1)
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    pid = status = 0
    while pid != child:
        pid, status = os.wait()
    kill_group()
    end_descendants()
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)
