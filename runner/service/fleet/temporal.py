"""Talking to Temporal, and the one workflow that it runs for us. It sees nothing of a job but a ticket's id."""

import asyncio
import atexit
import contextlib
import functools
import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from temporalio import exceptions, workflow
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, TLSConfig, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from runner.config.credentials import from_environment
from runner.config.settings import Fleet, Partition
from runner.errors import DaisyError, InputError, UnreachableError
from runner.results.record import to_json

ACTIVITY = "daisy-job"
ANSWER = timedelta(seconds=10)
POLL_SECONDS = 75
"""An idle worker asks again every minute."""
MAX_JOB_TIME = timedelta(days=30)
"""Temporal needs some limit. The job's own timeout is the real one."""
_REFUSALS = (RPCStatusCode.NOT_FOUND, RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
OWN_QUEUE = "daisy"
PAUSE_SECONDS = 1
STOP_SECONDS = 2

_starting = threading.Lock()


@dataclass
class TicketOrder:
    ticket: str
    queue: str
    heartbeat_seconds: float
    wait_seconds: float
    attempts: int


@workflow.defn(name="daisy-job", sandboxed=False)
class JobWorkflow:
    @workflow.run
    async def run(self, order: TicketOrder) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            order.ticket,
            task_queue=order.queue,
            schedule_to_start_timeout=timedelta(seconds=order.wait_seconds),
            start_to_close_timeout=MAX_JOB_TIME,
            heartbeat_timeout=timedelta(seconds=order.heartbeat_seconds),
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=30), maximum_attempts=order.attempts),
        )


def queue_of(partition: str) -> str:
    return f"daisy-{partition}"


async def connect(fleet: Fleet, identity: str | None = None) -> Client:
    if bool(fleet.cert) != bool(fleet.key):
        raise InputError('config.yml: fleet: "cert" and "key" go together. Give both.')
    api_key = from_environment(fleet.api_key_env) if fleet.api_key_env else None
    tls = TLSConfig(
        server_root_ca_cert=_pem(fleet, "ca"), client_cert=_pem(fleet, "cert"), client_private_key=_pem(fleet, "key")
    )
    is_secure = bool(api_key or fleet.ca or fleet.cert) if fleet.tls is None else fleet.tls
    connecting = Client.connect(
        fleet.temporal, namespace=fleet.namespace, api_key=api_key, tls=is_secure and tls, identity=identity
    )
    try:
        client = await asyncio.wait_for(connecting, ANSWER.total_seconds())
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise explain(fleet, error) from None
    await waiting_workers(client, fleet, "check")  # It refuses a wrong namespace or key.
    return client


async def waiting_workers(client: Client, fleet: Fleet, partition: str) -> list[str]:
    """List the workers that asked for a job in the last minute or so. One that is busy for longer is left out."""
    request = DescribeTaskQueueRequest(
        namespace=fleet.namespace,
        task_queue=TaskQueue(name=queue_of(partition)),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    try:
        found = await client.workflow_service.describe_task_queue(request, timeout=ANSWER)
    except RPCError as error:
        raise explain(fleet, error) from None
    return sorted(
        {poller.identity for poller in found.pollers if poller.last_access_time.seconds > time.time() - POLL_SECONDS}
    )


def explain(fleet: Fleet, error: Exception) -> DaisyError:
    """Turn an error of Temporal's into one for the user. Only an UnreachableError is worth another try."""
    text = str(error)
    if isinstance(error, RPCError) and error.status in _REFUSALS:
        return DaisyError(
            f'Temporal at {fleet.temporal} refuses: {text.rstrip(".")}. Check "namespace" and "api_key_env" under '
            '"fleet" in config.yml.'
        )
    signs = {"ertificate": "a certificate was refused", "dns error": "no such host", "refused": "connection refused"}
    reason = next((words for sign, words in signs.items() if sign in text), text[:200] or "no answer")
    return UnreachableError(
        f'Temporal does not answer at {fleet.temporal} ({reason}). Start it, or check "temporal" and the TLS '
        'settings under "fleet" in config.yml.'
    )


def _pem(fleet: Fleet, key: str) -> bytes | None:
    path = getattr(fleet, key)
    try:
        return Path(path).expanduser().read_bytes() if path else None
    except OSError as error:
        raise InputError(f"config.yml: fleet.{key}: {path} cannot be read ({error.strerror}).") from None


def silence_temporal() -> None:
    """Stop Temporal from printing a stack trace for each failed poll. We report an outage once."""
    logging.getLogger("temporalio").setLevel(logging.CRITICAL)
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)), error_if_already_set=False)


def send(fleet: Fleet, partition: Partition, ticket: str) -> "Future[None]":
    """Offer a job. The future ends when a worker has finished, or fails if none will. Cancel it to withdraw the job."""
    with _starting:
        connections = _shared_connections()
    return asyncio.run_coroutine_threadsafe(connections.send(fleet, partition, ticket), connections.loop)


class _Connections:
    """The dispatcher's connections to Temporal. All jobs of a process share them, on a thread of their own."""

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
        queue, name = queue_of(partition.name), f"daisy-{ticket}"
        order = TicketOrder(ticket, queue, fleet.heartbeat, partition.wait * 60, fleet.attempts)
        client = None
        try:
            while True:
                client = await self._start(fleet, order, name, time.monotonic() + partition.retry)
                if await _wait_for_workflow(client, name, partition, fleet):
                    return
        except asyncio.CancelledError:
            if client:
                with contextlib.suppress(RPCError):
                    await client.get_workflow_handle(name).terminate(rpc_timeout=ANSWER)
            raise
        finally:
            self._sending.discard(task)

    async def _start(self, fleet: Fleet, order: TicketOrder, name: str, until: float) -> Client:
        while True:
            try:
                client = await self._client(fleet)
                with contextlib.suppress(exceptions.WorkflowAlreadyStartedError):  # Its reply had been lost.
                    await client.start_workflow(
                        JobWorkflow.run,
                        order,
                        id=name,
                        task_queue=OWN_QUEUE,
                        task_timeout=timedelta(seconds=5),
                        rpc_timeout=ANSWER,
                    )
                return client
            except (RPCError, UnreachableError) as error:
                problem = explain(fleet, error) if isinstance(error, RPCError) else error
                if time.monotonic() >= until or not isinstance(problem, UnreachableError):
                    raise problem from None
            await asyncio.sleep(PAUSE_SECONDS)

    async def _client(self, fleet: Fleet) -> Client:
        """Connect, and run Temporal's workflow code in this process, so that no worker has to while it is timing."""
        async with self._connecting:
            known = self._connections.get(key := to_json(fleet))
            if known is None or known[2].done():
                client = await connect(fleet)
                worker = Worker(client, task_queue=OWN_QUEUE, workflows=[JobWorkflow], max_cached_workflows=0)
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


_shared_connections = functools.cache(_Connections)


async def _wait_for_workflow(client: Client, name: str, partition: Partition, fleet: Fleet) -> bool:
    """Wait for a workflow to end, through any outage. Return False if the server comes back without it."""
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
