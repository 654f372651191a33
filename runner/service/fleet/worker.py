"""`daisy worker`: taking a fleet's jobs, one at a time. It only ever connects outward."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from msgspec.structs import replace
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from runner import __version__
from runner.config.home import Home
from runner.config.settings import Fleet, Partition, Settings
from runner.errors import DaisyError, InputError, NotFoundError, UnreachableError, unknown
from runner.jobs.execute import execute
from runner.jobs.spec import JobContext, JobSpec, SideSpec
from runner.report import wording
from runner.service.client import ServiceClient
from runner.service.fleet import temporal
from runner.service.fleet.attempt import Attempt, Workplace
from runner.service.fleet.messages import API, Welcome
from runner.service.fleet.temporal_client import silence_temporal
from runner.service.partition_states import state_of
from runner.service.runs.gc import clear_up_unless_timing
from runner.store.store import Store
from runner.workflow.spec import Workflow

STOP_SECONDS = 30
RETRY_SECONDS = 10
PAUSING_SECONDS = 0.5
"""For it to stop asking for jobs, before the one that it hands back is free again."""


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
            place = Workplace(name, self.home, self.settings, self._own(), service, self.progress, threading.Event())
            asyncio.run(self._work(place, self._fleet(service)))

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

    async def _work(self, place: Workplace, fleet: Fleet) -> None:
        """It takes jobs only while it is fit: otherwise it would use up the attempts of every one that waits."""
        client, loop = await temporal.connect(fleet, place.name), asyncio.get_running_loop()
        pause = asyncio.Event()

        def stop() -> None:
            place.stopping.set()
            pause.set()

        @activity.defn(name=temporal.ACTIVITY, no_thread_cancel_exception=True)
        def take(ticket: str) -> None:
            if why := self._take(place, ticket):
                loop.call_soon_threadsafe(pause.set)
                time.sleep(PAUSING_SECONDS)
                raise ApplicationError(f"On {place.name}: {why}")
            self._clear_up()

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop)
        with ThreadPoolExecutor(1) as thread:
            while await asyncio.to_thread(self._wait_until_fit, place):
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
                self.say(
                    f"Worker {place.name} takes the jobs of {self.partition} from {place.service.server}; Ctrl-C stops."
                )
                await asyncio.wait([running, asyncio.create_task(pause.wait())], return_when=asyncio.FIRST_COMPLETED)
                if running.done():
                    raise DaisyError(f"Temporal no longer gives this worker jobs: {running.exception()}")
                await asyncio.wait([asyncio.create_task(worker.shutdown())], timeout=STOP_SECONDS)
                pause.clear()

    def _wait_until_fit(self, place: Workplace) -> bool:
        """False if it is stopped first. What will not mend itself is raised."""
        said = None
        while not place.stopping.is_set():
            try:
                self._fleet(place.service)
                _try_out(place)
                return not place.stopping.is_set()
            except UnreachableError as error:
                if str(error) != said:
                    said = str(error)
                    self.say(f"It takes no job for now. {error}")
            place.stopping.wait(RETRY_SECONDS)
        return False

    def _fleet(self, service: ServiceClient) -> Fleet:
        welcome = service.ask("GET", API, Welcome, timeout=RETRY_SECONDS)
        if welcome.version != __version__:
            raise DaisyError(f"{self.server} runs version {welcome.version}, and this is {__version__}. Use the same.")
        if self.partition not in welcome.partitions:
            problem = unknown("fleet", self.partition, welcome.partitions)
            raise InputError(f'{self.server}: {problem} A fleet is a partition with "kind: fleet" in its config.yml.')
        fleet = self.settings.fleet or Fleet(temporal=welcome.temporal, namespace=welcome.namespace)
        return replace(fleet, temporal=self.temporal or fleet.temporal)

    def _take(self, place: Workplace, ticket: str) -> str | None:
        """Returns why, if the job must be tried again."""
        try:
            result = Attempt(place, ticket).run()
            title = wording.run_title(result.run) if result.run else "job"
            self.say(f"{title[0].upper()}{title[1:]}: {wording.STATUS[result.status]}.")
        except NotFoundError:
            self.say("A job is no longer wanted.")
        except (DaisyError, OSError) as error:
            self.say(f"A job is handed back. {error}")
            return wording.first_line(str(error))
        except Exception as error:
            self.say(traceback.format_exc())
            return f"a fault in daisy-runner ({type(error).__name__})"
        return None

    def _clear_up(self) -> None:
        try:
            with Store(self.home, self.say) as store:
                clear_up_unless_timing(store, self.settings, thorough=True)
        except (DaisyError, OSError) as error:
            self.say(f"The caches could not be cleared. {error}")


def _try_out(place: Workplace) -> None:
    """Run an empty job. A Docker partition without an image has only its engine to show."""
    partition = replace(place.partition, retry=0)
    if partition.kind == "docker" and not partition.image:
        if error := state_of(partition, place.home, place.settings_with(partition)).error:
            raise UnreachableError(error)
        return
    settings = place.settings_with(partition)
    context = JobContext(place.home, settings, Path(os.devnull), cancelled=place.stopping.is_set, guards_tokens=True)
    side = SideSpec(workflow=Workflow(path="", benchmarks=[]), source=None)
    result = execute(JobSpec(run=None, partition=partition.name, head=side), context)
    if result.status != "failed":
        return
    if result.unreachable:
        raise UnreachableError(result.error)
    raise InputError(result.error) if result.bad_input else DaisyError(result.error)
