"""A process on this machine whose whole tree can be ended."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, cast

from runner.errors import InputError
from runner.probe.protocol import launcher
from runner.resources import PACKAGE


class LocalProcess:
    """Runs `argv` under the keeper, which ends the tree when the program ends or the runner lets go or dies."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, cpus: list[int] | None, *inherited: int
    ) -> None:
        far_end, lifeline = os.pipe()
        self._lifeline = os.fdopen(lifeline, "wb")
        keeper = [sys.executable, "-ESc", launcher(str(PACKAGE), "probe", "keeper"), str(far_end)]
        pipe = subprocess.PIPE
        try:
            with _pinned(cpus):
                self._process = subprocess.Popen(
                    [*keeper, *argv],
                    env=env,
                    cwd=cwd,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    pass_fds=[far_end, *inherited],
                    start_new_session=True,
                )
        except BaseException:
            self._lifeline.close()
            raise
        finally:
            os.close(far_end)
        self.stdin = cast(IO[bytes], self._process.stdin)
        self.stdout = cast(IO[bytes], self._process.stdout)
        self.stderr = cast(IO[bytes], self._process.stderr)

    def wait(self, timeout: float) -> int | None:
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        return status if status >= 0 else 128 - status

    def end(self) -> None:
        self._lifeline.close()
        self._process.wait()


def check_cpus(cpus: list[int], partition: str) -> None:
    if sys.platform != "linux":
        raise InputError(f'config.yml: partitions.{partition}: pinning needs Linux. Remove "cpus".')
    allowed = os.sched_getaffinity(0)
    if not allowed.issuperset(cpus):
        raise InputError(
            f"config.yml: partitions.{partition}.cpus: core {min(set(cpus) - allowed)} is not available. "
            f"Choose from {', '.join(map(str, sorted(allowed)))}."
        )


@contextlib.contextmanager
def _pinned(cpus: list[int] | None) -> Iterator[None]:
    """Affinity belongs to the calling thread and children inherit it, so other threads are not affected."""
    if cpus is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
