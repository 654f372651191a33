"""A noisy neighbour: on each of up to four cores, bursts of arithmetic and of copying 128 MB, half of the time."""

import contextlib
import os
import random
import select
import subprocess
import sys
import time

MAX_CORES = 4
LONGEST_SECONDS = 600
BURST_SECONDS = (0.05, 0.5)


@contextlib.contextmanager
def neighbour(seed):
    with contextlib.ExitStack() as stack:
        for core in sorted(os.sched_getaffinity(0))[:MAX_CORES]:
            argv = [sys.executable, __file__, str(core), str(seed)]
            stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE))
        yield


def disturb(core, seed):
    """Ends when its input closes, so it cannot outlive the trial."""
    os.sched_setaffinity(0, {core})
    chance, block, end = random.Random(f"{core} {seed}"), bytearray(64_000_000), time.monotonic() + LONGEST_SECONDS
    copy = bytearray(block)
    while time.monotonic() < end and not select.select([sys.stdin], [], [], chance.uniform(*BURST_SECONDS))[0]:
        until, copying = time.monotonic() + chance.uniform(*BURST_SECONDS), chance.random() < 0.5
        while time.monotonic() < until:
            if copying:
                copy[:] = block
            else:
                sum(range(100_000))


if __name__ == "__main__":
    disturb(*map(int, sys.argv[1:]))
