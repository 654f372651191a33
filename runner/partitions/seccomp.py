"""A seccomp filter under which a process can make no symbolic link and no named pipe.

The runner reads, writes, stores and sends the files in the analysis process's folder while that process runs. A link
there would lead it to the runner's own files, and a pipe would block it. With neither, no reader has to take care.
"""

import errno
import platform
import struct
import sys

# By machine: its AUDIT_ARCH, and the numbers of symlinkat, mknodat and, where they exist, symlink and mknod.
_MACHINES = {
    "x86_64": (0xC000003E, (266, 259, 88, 133)),
    "aarch64": (0xC00000B7, (36, 33)),
    "riscv64": (0xC00000F3, (36, 33)),
}
_IO_URING_SETUP = 425
"""This call is refused because io_uring can make links too."""
_X32 = 0x40000000
# From linux/filter.h and linux/seccomp.h.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE = 0, 4
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM


def no_links() -> bytes | None:
    """Return the filter as bubblewrap reads it, or None on a machine whose system calls we do not know."""
    if platform.machine() not in _MACHINES or sys.maxsize < 2**32:
        return None
    architecture, calls = _MACHINES[platform.machine()]
    refuse = (_RETURN, 0, 0, _REFUSE)
    # Each is an operation, how many to skip if its test holds, how many if not, and a value.
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), refuse]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32), refuse]
    for call in (*calls, _IO_URING_SETUP):
        program += [(_IF_EQUAL, 0, 1, call), refuse]
    return b"".join(struct.pack("=HBBI", *each) for each in (*program, (_RETURN, 0, 0, _ALLOW)))
