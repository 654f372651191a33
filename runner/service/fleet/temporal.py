"""Reaching Temporal, and the one workflow that it runs for us. It sees nothing of a job but a ticket's id."""

import asyncio
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from temporalio import workflow
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, TLSConfig
from temporalio.common import RetryPolicy
from temporalio.service import RPCError, RPCStatusCode

from runner.config.credentials import from_environment
from runner.config.settings import Fleet
from runner.errors import DaisyError, InputError, UnreachableError

ACTIVITY = "daisy-job"
ANSWER = timedelta(seconds=10)
POLL_SECONDS = 75
"""An idle worker asks again every minute."""
MAX_JOB_TIME = timedelta(days=30)
"""Temporal needs some limit. The job's own timeout is the real one."""
_REFUSALS = (RPCStatusCode.NOT_FOUND, RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)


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
    """Those that asked for a job in the last minute or so. One that is busy for longer is not among them."""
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
    """Only an UnreachableError is worth another try."""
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
