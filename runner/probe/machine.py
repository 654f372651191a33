"""What this machine and this process are."""

import contextlib
import os
import platform
import re
import resource
import sys
from typing import Any


def describe() -> dict[str, Any]:
    return {
        "cpu": _cpu_name(),
        "architecture": platform.machine(),
        "cores": os.cpu_count() or 1,
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "system": f"{_distribution()}{platform.system()} {platform.release()}",
    }


def peak_memory() -> int | None:
    """This process's largest resident size. On Linux getrusage would include its parent's."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = re.search(r"VmHWM:\s*(\d+) kB", _read("/proc/self/status"))
    return int(found[1]) * 1024 if found else None


def _cpu_name() -> str:
    found = re.search(r"^model name\s*: (.+)$", _read("/proc/cpuinfo"), re.MULTILINE)
    board = _read("/sys/firmware/devicetree/base/model").strip("\0\n")
    return board or (found[1] if found else platform.processor() or platform.machine())


def _distribution() -> str:
    with contextlib.suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, "
    return ""


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""
