"""The dispatcher's connection to Temporal. All of a process's jobs share it, on a thread of its own."""

import asyncio
import atexit
import contextlib
import functools
import logging
import threading
import time
from concurrent.futures import Future
from datetime import timedelta

from temporalio import exceptions
from temporalio.client import Client, WorkflowFailureError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from runner.config.settings import Fleet, Partition
from runner.errors import DaisyError, UnreachableError
from runner.results.record import to_json
from runner.service.fleet import temporal

OWN_QUEUE = "daisy"
PAUSE_SECONDS = 1
STOP_SECONDS = 2

_starting = threading.Lock()


def silence_temporal() -> None:
    """It would print a stack trace for each poll that fails while its server is away. We say that once."""
    logging.getLogger("temporalio").setLevel(logging.CRITICAL)
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)), error_if_already_set=False)


def send(fleet: Fleet, partition: Partition, ticket: str) -> "Future[None]":
    """It is done when a worker has finished, and fails if none will. Cancelling it withdraws the job."""
    with _starting:
        errands = _orders()
    return asyncio.run_coroutine_threadsafe(errands.send(fleet, partition, ticket), errands.loop)


class _Errands:
    def __init__(self) -> None:
        silence_temporal()
        self.loop = asyncio.new_event_loop()
        self._connecting = asyncio.Lock()
        self._connections: dict[bytes, tuple[Client, Worker, asyncio.Task[None]]] = {}
        self._sending: set[asyncio.Task[None] | None] = set()
        threading.Thread(target=self.loop.run_forever, name="fleet", daemon=True).start()
        atexit.register(self._stop)

    async def send(self, fleet: Fleet, partition: Partition, ticket: str) -> None:
        self._sending.add(task := asyncio.current_task())
        queue, name = temporal.queue_of(partition.name), f"daisy-{ticket}"
        order = temporal.TicketOrder(ticket, queue, fleet.heartbeat, partition.wait * 60, fleet.attempts)
        client = None
        try:
            while True:
                client = await self._start(fleet, order, name, time.monotonic() + partition.retry)
                if await _ends(client, name, partition, fleet):
                    return
        except asyncio.CancelledError:
            if client:
                with contextlib.suppress(RPCError):
                    await client.get_workflow_handle(name).terminate(rpc_timeout=temporal.ANSWER)
            raise
        finally:
            self._sending.discard(task)

    async def _start(self, fleet: Fleet, order: temporal.TicketOrder, name: str, until: float) -> Client:
        while True:
            try:
                client = await self._client(fleet)
                with contextlib.suppress(exceptions.WorkflowAlreadyStartedError):  # Its reply had been lost.
                    await client.start_workflow(
                        temporal.JobWorkflow.run,
                        order,
                        id=name,
                        task_queue=OWN_QUEUE,
                        task_timeout=timedelta(seconds=5),
                        rpc_timeout=temporal.ANSWER,
                    )
                return client
            except (RPCError, UnreachableError) as error:
                problem = temporal.explain(fleet, error) if isinstance(error, RPCError) else error
                if time.monotonic() >= until or not isinstance(problem, UnreachableError):
                    raise problem from None
            await asyncio.sleep(PAUSE_SECONDS)

    async def _client(self, fleet: Fleet) -> Client:
        """Workflows are decided here, so that no worker has to while it is timing."""
        async with self._connecting:
            known = self._connections.get(key := to_json(fleet))
            if known is None or known[2].done():
                client = await temporal.connect(fleet)
                worker = Worker(client, task_queue=OWN_QUEUE, workflows=[temporal.JobWorkflow], max_cached_workflows=0)
                known = self._connections[key] = client, worker, asyncio.create_task(worker.run())
            return known[0]

    def _stop(self) -> None:
        async def stop() -> None:
            if tasks := [task for task in self._sending if task]:
                await asyncio.wait(tasks, timeout=STOP_SECONDS)
            await asyncio.gather(*(each.shutdown() for _, each, task in self._connections.values() if not task.done()))

        self.loop.set_exception_handler(lambda *_: None)  # Jobs that are not withdrawn in time are refused to workers.
        with contextlib.suppress(Exception):
            asyncio.run_coroutine_threadsafe(stop(), self.loop).result(2 * STOP_SECONDS)


_orders = functools.cache(_Errands)


async def _ends(client: Client, name: str, partition: Partition, fleet: Fleet) -> bool:
    """It waits through any outage. False if the server comes back without the workflow."""
    while True:
        try:
            await client.get_workflow_handle(name).result()
            return True
        except WorkflowFailureError as error:
            raise _why_failed(error, partition, fleet) from None
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return False
        await asyncio.sleep(PAUSE_SECONDS)


def _why_failed(error: WorkflowFailureError, partition: Partition, fleet: Fleet) -> DaisyError:
    if not isinstance(error.cause, exceptions.ActivityError):
        return DaisyError("The job was ended in Temporal.")
    cause = error.cause.cause
    if isinstance(cause, exceptions.TimeoutError) and cause.type == exceptions.TimeoutType.SCHEDULE_TO_START:
        return UnreachableError(
            f"No worker of partition {partition.name} took the job within {partition.wait:g} minutes. Start one with "
            f'"daisy worker --partition {partition.name}", or raise "wait".'
        )
    last = cause.message if isinstance(cause, exceptions.ApplicationError) else "Its worker fell silent."
    return UnreachableError(f"No worker of {partition.name} finished the job in {fleet.attempts} attempts. {last}")
