"""Counting perf events in a process and its later threads and children. The perf program is not needed."""

import ctypes
import errno
import fcntl
import os
import platform
import struct
import sys

from .events import Event

# By machine and size of a pointer: a Raspberry Pi may run 32-bit programs on a 64-bit kernel.
_SYSTEM_CALL = {("x86_64", 8): 298, ("aarch64", 8): 241, ("riscv64", 8): 241, ("aarch64", 4): 364, ("armv7l", 4): 364}
_DISABLED, _INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1, 2, 32, 64
_WITH_TIMES, _CLOSE_ON_EXEC = 3, 8
_ENABLE, _DISABLE = 0x2400, 0x2401
_ATTRIBUTES = struct.Struct("IIQQQQQ16x")
NO_COUNTER = "the CPU offers no such counter here; most virtual machines offer none"
FORBIDDEN = (
    'perf events are not allowed. Set kernel.perf_event_paranoid to 2 or lower or, for a container, "profiling: true" '
    "in the partition"
)


class Counter:
    def __init__(self, event: Event, pid: int) -> None:
        """Raises OSError, whose `strerror` is meant for the user. Process 0 is this one."""
        number = _SYSTEM_CALL.get((platform.machine(), struct.calcsize("P")))
        if sys.platform != "linux" or number is None:
            raise OSError(errno.ENOSYS, "perf events are read only on Linux, on x86-64, Arm and RISC-V")
        flags = _DISABLED | _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
        attributes = _ATTRIBUTES.pack(event[0], _ATTRIBUTES.size, event[1], 0, 0, _WITH_TIMES, flags)
        arguments = map(ctypes.c_long, (pid, -1, -1, _CLOSE_ON_EXEC))
        self._file = ctypes.CDLL(None, use_errno=True).syscall(number, attributes, *arguments)
        if self._file < 0:
            code = ctypes.get_errno()
            raise OSError(code, FORBIDDEN if code in (errno.EACCES, errno.EPERM) else NO_COUNTER)

    def start(self) -> None:
        fcntl.ioctl(self._file, _ENABLE)

    def stop(self) -> None:
        fcntl.ioctl(self._file, _DISABLE)

    def read(self) -> tuple[int, float]:
        """The count, and the share of the time that it covers: with too few counters, events take turns."""
        count, enabled, running = struct.unpack("QQQ", os.read(self._file, 24))
        return count, running / enabled if enabled else 0.0

    def close(self) -> None:
        os.close(self._file)
