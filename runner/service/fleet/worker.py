"""`daisy worker`: taking a fleet's jobs, one at a time. It only ever connects outward."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from runner import __version__
from runner.config.home import Home
from runner.config.settings import Fleet, Partition, Settings
from runner.errors import DaisyError, InputError, NotFoundError, unknown
from runner.report import wording
from runner.service.client import ServiceClient
from runner.service.fleet import temporal
from runner.service.fleet.attempt import Attempt, Workplace
from runner.service.fleet.errands import silence_temporal
from runner.service.fleet.messages import API, Welcome

STOP_SECONDS = 30
REST_SECONDS = 2
"""After a failed attempt, so that a broken worker does not use up the attempts of every waiting job at once."""


@dataclass(frozen=True)
class Shift:
    home: Home
    settings: Settings
    partition: str
    own: str | None
    """The partition of this machine's config.yml that does the jobs."""
    server: str
    temporal: str | None
    name: str | None
    say: Callable[[str], None]
    progress: Callable[[str], None]

    def work(self) -> None:
        """Until a signal. A job that is running is then handed to another worker."""
        silence_temporal()
        name = self.name or f"{socket.gethostname()}-{os.getpid()}"
        with contextlib.closing(ServiceClient(self.server, self.home.worker_token)) as service:
            asyncio.run(self._work(Workplace(name, self.home, self._own(), service, self.progress, threading.Event())))

    def _own(self) -> Partition:
        known = self.settings.partitions
        wanted = known.get(self.own or self.partition)
        if self.own is None and (not known or (wanted and wanted.kind == "fleet")):
            return Partition(name=self.partition)
        if wanted is None or wanted.kind == "fleet":
            usable = [name for name, each in known.items() if each.kind != "fleet"]
            raise InputError(
                f"{self.home.config}: {unknown('partition', self.own or self.partition, usable)} "
                "Say which of this machine's does the jobs with --on."
            )
        return wanted

    async def _work(self, place: Workplace) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        fleet = self._fleet(place.service.ask("GET", API, Welcome))
        client = await temporal.connect(fleet, place.name)

        @activity.defn(name=temporal.ACTIVITY, no_thread_cancel_exception=True)
        def take(ticket: str) -> None:
            self._take(place, ticket)

        with ThreadPoolExecutor(1) as thread:
            worker = Worker(
                client,
                task_queue=temporal.queue_of(self.partition),
                activities=[take],
                activity_executor=thread,
                max_concurrent_activities=1,
                max_heartbeat_throttle_interval=timedelta(seconds=10),
                graceful_shutdown_timeout=timedelta(seconds=STOP_SECONDS),
            )
            running = asyncio.create_task(worker.run())
            running.add_done_callback(lambda _: stop.set())
            self.say(
                f"Worker {place.name} takes the jobs of {self.partition} from {place.service.server}; Ctrl-C stops."
            )
            await stop.wait()
            place.stopping.set()
            if running.done():
                raise DaisyError(f"Temporal no longer gives this worker jobs: {running.exception()}")
            await asyncio.wait([asyncio.create_task(worker.shutdown())], timeout=STOP_SECONDS)

    def _fleet(self, welcome: Welcome) -> Fleet:
        if welcome.version != __version__:
            raise DaisyError(f"{self.server} runs version {welcome.version}, and this is {__version__}. Use the same.")
        if self.partition not in welcome.partitions:
            problem = unknown("fleet", self.partition, welcome.partitions)
            raise InputError(f'{self.server}: {problem} A fleet is a partition with "kind: fleet" in its config.yml.')
        fleet = self.settings.fleet or Fleet(temporal=welcome.temporal, namespace=welcome.namespace)
        return replace(fleet, temporal=self.temporal or fleet.temporal)

    def _take(self, place: Workplace, ticket: str) -> None:
        try:
            result = Attempt(place, ticket).run()
            title = wording.run_title(result.run) if result.run else "job"
            self.say(f"{title[0].upper()}{title[1:]}: {wording.STATUS[result.status]}.")
            return
        except NotFoundError:
            self.say("A job is no longer wanted.")
            return
        except (DaisyError, OSError) as error:
            self.say(f"A job is handed back. {error}")
            why = wording.first_line(str(error))
        except Exception as error:
            self.say(traceback.format_exc())
            why = f"a fault in daisy-runner ({type(error).__name__})"
        place.stopping.wait(REST_SECONDS)
        raise ApplicationError(f"On {place.name}: {why}")
