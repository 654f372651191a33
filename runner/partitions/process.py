"""A process under the keeper, which ends its whole tree when it ends, or when the runner lets go or dies."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import IO, cast

from runner.partitions.host import Launch
from runner.probe.protocol import launcher
from runner.resources import PACKAGE

END_SECONDS = 30


class PipedProcess:
    """A process with pipes and no keeper. Use it only for a program that ends its descendants, as bubblewrap does."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str] | None, *inherited: int) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            argv, env=env, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=inherited, start_new_session=True
        )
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
        self._process.kill()
        self._process.wait()


class KeptProcess(PipedProcess):
    def __init__(self, keeper: Sequence[str], launch: Launch, let_go: Callable[[], object], *inherited: int) -> None:
        """`keeper` is the command that starts a keeper, here or on a board. `let_go` cuts its lifeline."""
        super().__init__(keeper, None, *inherited)
        self._let_go = let_go
        with contextlib.suppress(BrokenPipeError):
            self.stdin.write(launch.for_keeper())
            self.stdin.flush()

    def end(self) -> None:
        self._let_go()
        self._let_go = lambda: None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(END_SECONDS)
        super().end()


def start_here(launch: Launch) -> KeptProcess:
    far_end, lifeline = os.pipe()
    held = os.fdopen(lifeline, "wb")
    keeper = [sys.executable, "-ESc", launcher(str(PACKAGE), "probe", "host.keeper"), str(far_end)]
    try:
        return KeptProcess(keeper, launch, held.close, far_end)
    except BaseException:
        held.close()
        raise
    finally:
        os.close(far_end)
