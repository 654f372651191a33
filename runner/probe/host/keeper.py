"""Runs a program so that nothing it started outlives it or the runner: what a sandbox gives for free.

Its argument is the lifeline: the number of a pipe, or the path of a named one, that is held open for as long as the
program may run. What to run comes first on standard input, since every user of a machine can see a command line.
"""

import contextlib
import marshal
import os
import signal
import sys
import threading

from ..descendants import adopt_orphans, end_descendants
from . import landlock

NOT_FOUND = 127
LENGTH_BYTES = 4
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ)
"""The signals that Python ignores. A program would inherit that unless they are reset."""


def main() -> None:
    lifeline = _open_lifeline(sys.argv[1])
    argv, env, cwd, cpus, private, allowed = marshal.loads(_read(int.from_bytes(_read(LENGTH_BYTES), "big")))
    adopt_orphans()
    try:
        child = _start(argv, dict(os.environb) if env is None else env, cwd, cpus, private, allowed)
    except OSError as error:
        print(f"{os.fsdecode(argv[0])}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(NOT_FOUND)  # This may be the fork that was to become the program.

    def watch() -> None:
        os.read(lifeline, 1)
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    pid = status = 0
    while pid != child:
        pid, status = os.wait()
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    end_descendants()
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


def _open_lifeline(name: str) -> int:
    try:
        lifeline = int(name) if name.isdigit() else os.open(name, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:  # It has been cut already.
        sys.exit(128 + signal.SIGKILL)
    if not name.isdigit():
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name)  # So it is known to have started.
    os.set_blocking(lifeline, True)
    os.set_inheritable(lifeline, False)
    return lifeline


def _read(size: int) -> bytes:
    """Read from standard input without buffering, since the rest of it belongs to the program."""
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit(1)
    return data


def _start(
    argv: list[bytes],
    env: dict[bytes, bytes],
    cwd: bytes,
    cpus: list[int] | None,
    private: bytes,
    allowed: landlock.Paths | None,
) -> int:
    os.chdir(cwd)
    if cpus:
        os.sched_setaffinity(0, cpus)
    if private:
        theirs, ours = os.pipe()
        os.set_inheritable(theirs, True)
        argv[1:1] = [b"--args", b"%d" % theirs]
    if b"PATH" in env:
        os.environb[b"PATH"] = env[b"PATH"]
    if allowed:
        return _start_restricted(argv, env, allowed)
    child = os.posix_spawnp(argv[0], argv, env, setpgroup=0, setsigdef=_IGNORED)
    if private:
        os.close(theirs)
        with contextlib.suppress(BrokenPipeError), open(ours, "wb") as pipe:
            pipe.write(private)
    return child


def _start_restricted(argv: list[bytes], env: dict[bytes, bytes], allowed: landlock.Paths) -> int:
    """Start a program under Landlock. The keeper stays outside, so the program cannot read the runner's variables."""
    if (child := os.fork()) == 0:
        os.setpgid(0, 0)
        for number in _IGNORED:
            signal.signal(number, signal.SIG_DFL)
        landlock.restrict(*allowed)
        os.execvpe(argv[0], argv, env)
    return child
