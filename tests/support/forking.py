"""Running a `daisy` command to its end in a fork of a process that has imported the package already.

Importing takes longer than most commands, and the tests give over a thousand of them. The fork has its own arguments,
folder, variables and streams, and calls the same `main`. If asked, it executes jobs on the fake runtime.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

SECONDS = 300
_IMPORTED = (
    *("runner.usecases.run", "runner.usecases.profile", "runner.service.watch.watcher"),
    *("httpcore", "httpx", "scipy.special", "tests.support.fake_runtime"),
)
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
_free = threading.Lock()


def run(command, cwd, env, stdin, *, is_simulated):
    """None if only a new interpreter will do."""
    if _at_start(env) != _server().at_start or not _free.acquire(blocking=False):
        return None
    try:
        with tempfile.TemporaryDirectory() as folder:
            streams = [Path(folder, name) for name in ("in", "out", "err")]
            for stream, text in zip(streams, (stdin or "", "", ""), strict=True):
                stream.write_text(text)
            request = json.dumps([command, cwd, env, streams, is_simulated], default=str)
            print(request, file=_server().stdin, flush=True)
            status = int(_server().stdout.readline())
            return subprocess.CompletedProcess(command, status, streams[1].read_text(), streams[2].read_text())
    finally:
        _free.release()


def _at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


@functools.cache
def _server():
    """It keeps nothing of the test that happens to start it, which may look for processes that name its folder."""
    pipe, env = subprocess.PIPE, _at_start(os.environ)
    server = subprocess.Popen([sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, text=True, env=env)
    server.at_start = env
    atexit.register(server.communicate)
    return server


def _serve():
    statuses = []
    atexit.register(_end_at_once, statuses)  # The first that is registered is the last to run.
    commands = pkgutil.iter_modules(importlib.import_module("runner.cli").__path__, "runner.cli.")
    for name in (*(module.name for module in commands), *_IMPORTED):
        importlib.import_module(name)
    gc.freeze()
    for line in os.fdopen(os.dup(0)):
        if child := os.fork():
            os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        else:
            try:
                _become(*json.loads(line))
            except SystemExit as end:
                statuses.append(end.code or 0)
                raise


def _end_at_once(statuses):
    """Spare a fork the freeing of its modules. That copies most of its memory, and takes longer than many a command."""
    if statuses and isinstance(statuses[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])


def _become(command, cwd, env, streams, is_simulated):
    for number, stream in enumerate(streams):
        os.dup2(opened := os.open(stream, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command
    if is_simulated:
        sys.modules["tests.support.fake_runtime"].install()
    signal.alarm(SECONDS)
    sys.exit(sys.modules["runner.cli.main"].main())


if __name__ == "__main__":
    _serve()
