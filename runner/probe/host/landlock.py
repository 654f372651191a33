"""Landlock: limiting a process to some files where bubblewrap cannot start, since it needs no namespace or privilege.

The kernel also keeps such a process from the variables, memory and open files of every process outside. It does not
keep it from Unix sockets, and a desktop has some that run commands. So it is used only where VARIABLE says that the
machine has none, as in our Docker image.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

VARIABLE = "DAISY_LANDLOCK"
MIN_VERSION = 2
"""The version in Linux 5.19. Version 1 lets no file be moved to another folder."""
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/shm")

Paths = tuple[list[str], list[str], list[str]]
"""The paths that may only be listed, those that may be read, and those that may also be written."""

# From linux/landlock.h. The calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 14
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READING, _SINCE_VERSION_2 = _EXECUTE | _READ_FILE | _READ_DIR, (1 << 14) - 1
_SCOPE_SIGNALS_AND_ABSTRACT_SOCKETS = 3
_PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION_3 = 38, 0x20080522


def version() -> int:
    """Return Landlock's version. It is below 1 if the kernel lacks Landlock or a container blocks it."""
    return _call(_CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0


def is_used() -> bool:
    return os.environ.get(VARIABLE) == "1" and version() >= MIN_VERSION


def paths(readable: list[str], writable: list[str], hidden: list[str]) -> Paths:
    """Return the paths to allow. Landlock cannot deny, so a folder with a `hidden` path is allowed piece by piece."""
    secrets = [Path(path).resolve() for path in hidden]
    allowed = (each for path in ("/proc", *readable) for each in _without(Path(path).resolve(), secrets))
    # Python lists a folder to import from it. The one above this package is a clone, if it is installed in place.
    folders = [secret for secret in secrets if secret.is_dir()]
    wanted = (Path(path).resolve() for path in (str(Path(__file__).parents[3]), *readable))
    listable = [str(path) for path in wanted if path.is_dir() and not any(x.is_relative_to(path) for x in folders)]
    return listable, list(map(str, allowed)), [*DEVICES, *writable]


def restrict(listable: list[str], readable: list[str], writable: list[str]) -> None:
    """Limit this process, which must have one thread, and all that it starts."""
    known, libc = version(), ctypes.CDLL(None, use_errno=True)
    handled = _SINCE_VERSION_2 | (_TRUNCATE if known >= 3 else 0)
    attributes = struct.pack("=QQQ", handled, 0, _SCOPE_SIGNALS_AND_ABSTRACT_SOCKETS if known >= 6 else 0)
    ruleset = _checked(_call(_CREATE_RULESET, attributes, len(attributes), 0))
    rules = dict.fromkeys(listable, _READ_DIR) | dict.fromkeys(readable, _READING) | dict.fromkeys(writable, handled)
    for path, access in rules.items():
        if os.path.exists(path):
            opened = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", access if os.path.isdir(path) else access & _OF_FILES, opened)
            _checked(_call(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0))
            os.close(opened)
    _checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    # Some of root's capabilities open the variables of any process.
    _checked(libc.capset(struct.pack("=Ii", _CAPABILITY_VERSION_3, 0), bytes(24)))
    _checked(_call(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _without(path: Path, hidden: list[Path]) -> Iterator[Path]:
    """Yield the parts of `path` that hold nothing hidden. A link needs no rule, since only its target counts."""
    if path in hidden or path.is_symlink():
        return
    if not (below := [secret for secret in hidden if path in secret.parents]):
        yield path
    elif os.access(path, os.R_OK):
        for child in path.iterdir():
            yield from _without(child, below)


def _call(*arguments: int | bytes | None) -> int:
    typed = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return int(ctypes.CDLL(None, use_errno=True).syscall(*typed))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
