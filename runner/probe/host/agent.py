"""The agent that acts for the runner on a board. It lives as long as one job's connection, and leaves nothing behind.

A request is a line, [NUMBER, MODULE, FUNCTION, ARGUMENTS]. A reply is MARK and then [NUMBER, KIND, VALUE], where KIND
is "result", "refusal" or "system". An empty line only shows that the runner is still there.
"""

import contextlib
import fcntl
import importlib
import json
import math
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

from ..machine import read
from ..protocol import MARK, RefusalError
from . import folders, installs
from .file_cache import KEEP_SECONDS
from .trees import remove_tree

_lifelines: dict[str, int] = {}


class _GoneError(BaseException):
    """The connection to the runner is lost."""


def serve(root: str, folder: str, silence: float) -> None:
    def give_up(*_: object) -> None:
        raise _GoneError

    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, give_up)
    sys.path.append(installs.packages_folder(root))
    session = os.getppid()
    try:
        _reply(0, "result", {"root": root, "folder": folder, "python": sys.executable, "time": time.time()})
        _answer_requests(math.ceil(silence))
    except (_GoneError, OSError):
        _hang_up(session)
    finally:
        for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        _leave(Path(folder))


def hold_lifeline(path: str) -> None:
    os.mkfifo(path, 0o600)
    _lifelines[path] = os.open(path, os.O_RDWR)


def cut_lifeline(path: str) -> None:
    if path in _lifelines:
        Path(path).unlink(missing_ok=True)
        os.close(_lifelines.pop(path))


def was_taken_up(lifeline: str) -> bool:
    return not os.path.exists(lifeline)


def is_there() -> bool:
    return True


def tidy(root: str) -> None:
    """Clear away the jobs whose agent died, and caches that nothing has used for a month."""
    for folder in Path(root).glob("work/[!.]*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, held := os.open(folder, os.O_RDONLY))
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folders.end_steps(folder)
            folders.clear_away(folder)
    for cache in Path(root).glob("caches/*/*"):
        if cache.stat().st_mtime < time.time() - KEEP_SECONDS:
            remove_tree(cache)


def _answer_requests(silence: int) -> None:
    signal.alarm(silence)
    for line in sys.stdin.buffer:
        signal.alarm(0)
        reply = _answer(*json.loads(line)) if line.strip() else None
        signal.alarm(silence)
        if reply:
            _reply(*reply)


def _answer(number: int, module: str, function: str, arguments: list[Any]) -> tuple[int, str, Any]:
    try:
        return number, "result", getattr(importlib.import_module(f".{module}", __package__), function)(*arguments)
    except RefusalError as refusal:
        return number, "refusal", [str(refusal), refusal.bad_input]
    except OSError as error:
        return number, "system", [error.errno, error.strerror or str(error), error.filename and str(error.filename)]
    except Exception as error:
        return number, "refusal", [f"{function} failed on the board: {type(error).__name__}: {error}", False]


def _reply(number: int, kind: str, value: Any) -> None:
    sys.stdout.buffer.write(b"\n" + MARK + json.dumps([number, kind, value]).encode() + b"\n")
    sys.stdout.buffer.flush()


def _hang_up(session: int) -> None:
    """End the SSH session. sshd may not notice a dead link for hours, and would keep a container alive."""
    if os.getppid() == session and read(f"/proc/{session}/comm").startswith(("sshd", "dropbear")):
        with contextlib.suppress(OSError):
            os.kill(session, signal.SIGTERM)


def _leave(folder: Path) -> None:
    for path in list(_lifelines):
        cut_lifeline(path)
    folders.end_steps(folder)
    for _ in range(25):  # Steps may still be dying, and a container handing its files back.
        remove_tree(folder)
        if not folder.exists():
            return
        time.sleep(0.2)
    folders.clear_away(folder)
