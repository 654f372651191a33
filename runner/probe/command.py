"""Timing a shell command.

The shell starts first and waits at a gate, so its start-up is outside the measurement. It is forked by a
short-lived launcher shell and then adopted, because Linux starts a child's peak memory at the size of the
process that forked it, and this interpreter is larger than many commands.
"""

import contextlib
import fcntl
import os
import resource
import shutil
import signal
import sys
import time

from .control import Control
from .descendants import adopt_orphans, end_descendants
from .meters import Meters
from .replies import Metered, Outcome

_READY, _GO = 8, 9  # A POSIX shell can only name descriptors up to 9.
_GATE = f"echo $$ >&{_READY}; read -r _ <&{_GO}; exec {_READY}>&- {_GO}<&-; "
# Fail as with -e and pipefail, so `./crashes | tee out` is not timed. SIGPIPE (141), as in `yes | head`, is allowed.
STRICT_PIPES = "set -Eo pipefail; trap '_s=$?; [ $_s = 141 ] || exit $_s' ERR; "
STRICT_PIPES += "trap 'exit $(($? == 141 ? 0 : $?))' EXIT; "
_SYNTAX_ERROR = 2
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Command:
    def load(
        self,
        command: str,
        env: dict[str, str],
        output: str,
        fifos: list[str],
        metrics: list[str],
        power_sensor: str | None,
    ) -> None:
        """Set up a command. It may report to the file `output` and, through `fifos`, say what is timed."""
        os.makedirs(os.path.dirname(output), exist_ok=True)
        self._output, self._fifos, self._meters = output, fifos, Meters(metrics, power_sensor)
        bash = shutil.which("bash")
        shell = [bash or "/bin/sh", "-ec", _GATE + command]
        if bash and "|" in command:
            shell = [bash, "-c", STRICT_PIPES + _GATE + command]
        self._env = env
        self._adopted = bash is not None and adopt_orphans()
        # Job control (set -m) keeps a background shell from ignoring SIGINT.
        self._argv = [shell[0], "-c", 'set -m; "$@" &', "sh", *shell] if self._adopted else shell

    def sample(self) -> Outcome:
        open(self._output, "wb").close()
        ready, ready_end = _pipe()
        go_end, go = _pipe()
        try:
            first = self._spawn(ready_end, go_end)
            if self._adopted:
                os.waitpid(first, 0)
            announced = os.read(ready, 32)
            if not announced:  # The shell could not parse the first line.
                return Outcome(_SYNTAX_ERROR)
            return self._time(int(announced), go)
        finally:
            os.close(ready)
            os.close(go)
            end_descendants()

    def _spawn(self, ready_end: int, go_end: int) -> int:
        actions = [(os.POSIX_SPAWN_DUP2, ready_end, _READY), (os.POSIX_SPAWN_DUP2, go_end, _GO)]
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            return os.posix_spawn(self._argv[0], self._argv, self._env, file_actions=actions, setsigdef=defaults)
        finally:
            os.close(ready_end)
            os.close(go_end)

    def _time(self, pid: int, go: int) -> Outcome:
        meters, start_up = self._meters, _cpu_seconds(pid)
        meters.attach(pid)
        control = Control(self._fifos[0], self._fifos[1], meters) if self._fifos else None
        if not control:
            meters.start()
        started = time.perf_counter()
        os.write(go, b"\n")
        _, status, usage = os.wait4(pid, 0)
        ended = time.perf_counter()
        if control:
            control.close(ended)
        else:
            meters.stop()
        own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return Outcome(
            status=os.waitstatus_to_exitcode(status),
            seconds=control.seconds if control else ended - started,
            stretches=control.stretches if control else 1,
            cpu_seconds=max(0.0, usage.ru_utime + usage.ru_stime - start_up),
            system_seconds=usage.ru_stime,
            peak_memory=usage.ru_maxrss * _RSS_UNIT if self._adopted or usage.ru_maxrss > own_peak else None,
            metered=Metered(**meters.read()),
        )


def _pipe() -> tuple[int, int]:
    """Open a pipe whose descriptors are above those that the gate uses."""
    ends = os.pipe()
    read, write = (fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, _GO + 1) for end in ends)
    for end in ends:
        os.close(end)
    return read, write


def _cpu_seconds(pid: int) -> float:
    """Return a process's CPU time so far, from its CPU clock (see clock_getcpuclockid). Off Linux, return 0."""
    with contextlib.suppress(OSError):
        return time.clock_gettime((~pid << 3) | 2) if sys.platform == "linux" else 0.0
    return 0.0
