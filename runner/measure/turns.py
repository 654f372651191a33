"""The base's turns: its time is not the head's, and its failure is told apart from the head's and the runner's."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from runner.deadline import Stopwatch
from runner.errors import CancelledError, DaisyError, InputError, TimedOutError, UnreachableError
from runner.measure.sampler import Reading, Sample, Sampler


class BaseFailedError(Exception):
    """Not a DaisyError, so that it is never recorded as the head's failure."""

    def as_the_jobs(self) -> DaisyError:
        """For where the comparison is all that was asked for."""
        return (type(self.__cause__) if isinstance(self.__cause__, DaisyError) else DaisyError)(f"Base: {self}")

    @property
    def timed_out(self) -> bool:
        return isinstance(self.__cause__, TimedOutError)

    @property
    def may_be_flaky(self) -> bool:
        return isinstance(self.__cause__, DaisyError) and not isinstance(self.__cause__, InputError | TimedOutError)


class UnlikeError(BaseFailedError):
    """The two sides would not be timed in the same way."""


class BaseUnavailableError(DaisyError):
    """The runner could not get the base. That says nothing about the base, so no other commit may stand in for it."""


@dataclass(frozen=True)
class Turns:
    head: Stopwatch
    base: Stopwatch
    check_disk: Callable[[], None] = lambda: None
    """Raises OSError if the disk is full, since the base is then not to blame for failing."""

    @contextlib.contextmanager
    def of_base(self) -> Iterator[None]:
        self.head.stop()
        self.base.start()
        try:
            yield
        except (CancelledError, UnreachableError, BaseUnavailableError):
            raise
        except DaisyError as error:
            self.check_disk()
            raise BaseFailedError(str(error)) from error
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
