"""The base's turns: its time is not the head's, and its failure costs only the verdict."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from runner.deadline import Stopwatch
from runner.errors import CancelledError, DaisyError, UnreachableError
from runner.measure.sampler import Reading, Sample, Sampler


class BaseFailedError(Exception):
    """Not a DaisyError, so that it is never recorded as the head's failure."""


class UnlikeError(BaseFailedError):
    """The two sides would not be timed in the same way."""


@dataclass(frozen=True)
class Turns:
    head: Stopwatch
    base: Stopwatch
    needed: bool = False
    """The comparison is all that was asked for, so the base's failure is a failure."""

    @contextlib.contextmanager
    def of_base(self) -> Iterator[None]:
        self.head.stop()
        self.base.start()
        try:
            yield
        except (CancelledError, UnreachableError):
            raise
        except (DaisyError, OSError) as error:
            if self.needed:
                raise (type(error) if isinstance(error, DaisyError) else DaisyError)(f"Base: {error}") from None
            raise BaseFailedError(str(error)) from None
        finally:
            self.base.stop()
            self.head.start()


class BaseSampler:
    """A sampler that works only in the base's turns."""

    def __init__(self, sampler: Sampler, turns: Turns) -> None:
        self.steady = sampler.steady
        self._sampler = sampler
        self._turn = turns.of_base

    def settle(self, core: int | None) -> int | None:
        with self._turn():
            return self._sampler.settle(core)

    def warm_up(self) -> None:
        with self._turn():
            self._sampler.warm_up()

    def sample(self) -> Sample:
        with self._turn():
            return self._sampler.sample()

    def finish(self) -> dict[str, Reading]:
        with self._turn():
            return self._sampler.finish()

    def close(self) -> None:
        self._sampler.close()
