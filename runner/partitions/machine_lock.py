"""Which machine a partition's jobs occupy, and holding it for one job."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from runner.config.settings import Settings
from runner.locks import RETRY_SECONDS
from runner.partitions.host import Host
from runner.probe.host import lock


def machine_of(settings: Settings, name: str) -> tuple[str, int]:
    """Return a partition's machine and how many jobs it takes. With the lock off, each partition counts as its own."""
    partition = settings.partitions.get(name)
    if partition and partition.kind == "fleet":
        return f"partition {name}", partition.at_once
    if partition and partition.kind == "ssh":
        return f"board {partition.host} {partition.port or 22}", 1
    return "this machine" if partition and os.environ.get(lock.VARIABLE) != lock.OFF else f"partition {name}", 1


@contextlib.contextmanager
def machine_lock(host: Host, while_waiting: Callable[[], None]) -> Iterator[None]:
    """Hold the machine for a job. Steps get the lock turned off, so one that calls `daisy` does not wait for it."""
    while (held := host.ask(lock.take)) is None:
        while_waiting()
        time.sleep(RETRY_SECONDS if host.is_here else 10 * RETRY_SECONDS)
    try:
        yield
    finally:
        if host.is_here:  # A board's is lifted when its agent has cleaned up.
            lock.release(held)
