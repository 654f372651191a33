"""One worker's attempt at one job."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace
from temporalio import activity

from runner import __version__
from runner.config.home import Home
from runner.config.settings import Partition, Settings
from runner.errors import CancelledError, DaisyError, NotFoundError, UnreachableError
from runner.jobs.execute import execute
from runner.jobs.folders import job_folder
from runner.jobs.spec import JobContext
from runner.masking import Mask
from runner.probe.host import file_cache
from runner.probe.protocol import RefusalError
from runner.results.record import to_json
from runner.results.run import JobResult
from runner.service.client import ServiceClient
from runner.service.fleet.messages import API, Answer, News, Order, Outcome
from runner.store.blobs import Blobs
from runner.store.checkout import ShelvedTree

NEWS_SECONDS = 2
MAX_LOG_BYTES = 1_000_000
PATIENCE_SECONDS = 600
"""With a service that does not answer."""

T = TypeVar("T")


@dataclass(frozen=True)
class Workplace:
    name: str
    home: Home
    settings: Settings
    partition: Partition
    """The worker's own. Its jobs know it by the fleet's name."""
    service: ServiceClient
    progress: Callable[[str], None]
    stopping: threading.Event

    def settings_with(self, partition: Partition) -> Settings:
        return replace(self.settings, partitions=self.settings.partitions | {partition.name: partition})


class Attempt:
    """Raises NotFoundError if the job is no longer wanted, and any other error to have it tried again."""

    def __init__(self, place: Workplace, ticket: str) -> None:
        self._place, self._path = place, f"{API}/jobs/{ticket}"
        self._number = activity.info().attempt
        self._progress, self._log_sent = "starting", 0
        self._cancelled: str | None = None
        self._given_up: DaisyError | None = None

    def run(self) -> JobResult:
        with job_folder(self._place.home) as folder, self._beating():
            self._log = folder / "log"
            self._log.touch()
            with self._repeating(NEWS_SECONDS, self._tell):
                result = self._execute(self._patiently(self._fetch))
            self._check()
            if result.unreachable:
                raise UnreachableError(result.error)
            result.worker = self._place.name
            while self._patiently(self._send_news):
                pass
            self._patiently(lambda: self._send_models(result))
            outcome = to_json(Outcome(attempt=self._number, result=result))
            self._patiently(lambda: self._place.service.ask("POST", f"{self._path}/result", Answer, content=outcome))
            return result

    def _fetch(self) -> Order:
        service, folder = self._place.service, str(self._place.home.file_cache)
        order = service.ask("GET", self._path, Order)
        if order.version != __version__:
            raise DaisyError(f"The service has version {order.version}, and the worker {__version__}. Upgrade it.")
        for side in filter(None, (order.job.head, order.job.base)):
            if isinstance(side.source, ShelvedTree):
                side.source.file_cache = folder
        try:
            if missing := file_cache.lacking(folder, order.sizes, time.time()):
                self._say("fetching files")
                with service.request("POST", f"{self._path}/files", content=to_json(missing)) as reply:
                    file_cache.unpack(folder, self._until_stopped(reply.iter_bytes()))
        except RefusalError as error:
            raise DaisyError(str(error)) from None
        return order

    def _execute(self, order: Order) -> JobResult:
        def cancelled() -> bool:
            if reason := self._cancelled or self._why_stopped():
                raise CancelledError(str(reason))
            return False

        place = self._place
        settings = place.settings_with(replace(place.partition, name=order.job.partition))
        secrets = order.secrets
        context = JobContext(
            place.home, settings, self._log, self._say, cancelled, secrets, Mask(secrets.values()), guards_tokens=True
        )
        return execute(order.job, context)

    def _send_models(self, result: JobResult) -> None:
        """Those that were quantized here, so that the report can offer them."""
        service, blobs = self._place.service, Blobs(self._place.home.blobs)
        for file in (each.quantization.file for each in result.benchmarks if each.quantization):
            blob = blobs.find(file.sha256) if file else None
            if blob and not service.ask("GET", path := f"{self._path}/models/{blob.name}", bool):
                with blob.open("rb") as content:
                    service.ask("PUT", path, bool, content=content)

    def _say(self, text: str) -> None:
        self._progress = text
        self._place.progress(text)

    def _why_stopped(self) -> DaisyError | None:
        return DaisyError("The worker was stopped.") if self._place.stopping.is_set() else self._given_up

    def _check(self) -> None:
        if error := self._why_stopped():
            raise error

    def _until_stopped(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._check()
            yield chunk

    def _tell(self) -> None:
        try:
            self._send_news()
        except NotFoundError as error:
            self._given_up = error
        except DaisyError:
            pass  # A service that is away for a while is no reason to stop.

    def _send_news(self) -> bool:
        """Returns whether more of the log is waiting."""
        with self._log.open("rb") as log:
            start = log.seek(self._log_sent if self._log_sent <= self._log.stat().st_size else 0)
            new = log.read(MAX_LOG_BYTES)
        news = News(worker=self._place.name, attempt=self._number, progress=self._progress, log_from=start, log=new)
        answer = self._place.service.ask("POST", f"{self._path}/news", Answer, content=to_json(news), timeout=20)
        self._log_sent, self._cancelled = start + len(new), answer.cancelled
        return len(new) == MAX_LOG_BYTES

    def _patiently(self, work: Callable[[], T]) -> T:
        until = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return work()
            except UnreachableError:
                if time.monotonic() > until:
                    raise
            self._place.progress("waiting for the service")
            self._place.stopping.wait(NEWS_SECONDS)
            self._check()

    def _beating(self) -> contextlib.AbstractContextManager[None]:
        def beat() -> None:
            activity.heartbeat()
            if activity.is_cancelled():
                self._given_up = DaisyError("Temporal has withdrawn the job, or given it to another worker.")

        timeout = activity.info().heartbeat_timeout
        return self._repeating(min(NEWS_SECONDS, timeout.total_seconds() / 8 if timeout else NEWS_SECONDS), beat)

    @contextlib.contextmanager
    def _repeating(self, seconds: float, work: Callable[[], None]) -> Iterator[None]:
        """In a thread, so that it goes on while the job's is held up."""
        done = threading.Event()

        def repeat() -> None:
            work()
            while not done.wait(seconds):
                work()

        thread = threading.Thread(target=contextvars.copy_context().run, args=(repeat,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
