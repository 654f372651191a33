"""What this machine and this process are."""

import contextlib
import hashlib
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


def stay_on(core: int | None) -> int | None:
    """Pin the calling thread to `core` or, for None, to the one that it is on. Returns it; None if that failed."""
    with contextlib.suppress(OSError, IndexError):
        if sys.platform == "linux":
            core = int(_read("/proc/self/stat").rpartition(")")[2].split()[36]) if core is None else core
            os.sched_setaffinity(0, {core})
            return core
    return None


def loaded_code() -> str | None:
    """A digest of the content of every program and library in this process; None if that cannot be known."""
    paths = set(re.findall(r"^\S+ ..x. \S+ \S+ \d+ +(/.*)$", _read("/proc/self/maps"), re.MULTILINE))
    digests = []
    try:
        for path in paths:
            digest = hashlib.sha256()
            with open(path, "rb") as file:
                while chunk := file.read(1 << 20):
                    digest.update(chunk)
            digests.append(digest.digest())
    except OSError:
        return None
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest() if digests else None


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
