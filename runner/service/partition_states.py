"""`daisy partitions`: what each is, and whether it would take a job now."""

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import msgspec

from runner.config.home import Home
from runner.config.settings import LOCAL, Fleet, Partition, Settings
from runner.deadline import Deadline
from runner.errors import DaisyError, InputError
from runner.locks import is_locked
from runner.partitions.host import Launch, Visit
from runner.partitions.registry import open_host, target_hardware
from runner.partitions.running import how_it_ended, quoted, run_to_end
from runner.partitions.ssh_client import address
from runner.probe.host import hardware, installs, lock
from runner.results.record import Record
from runner.results.run import Hardware
from runner.runtimes.registry import require_tools
from runner.service.fleet.protocol import NOT_SERVING, SERVING
from runner.service.fleet.routing import require_temporal
from runner.store.store import Store

AT_ONCE = 16
INSTALL_SECONDS = 3600
NEEDED = ["numpy", "onnxruntime"]


class PartitionState(Record, kw_only=True):
    name: str
    kind: str
    place: str
    state: Literal["ready", "busy", "unavailable"] = "ready"
    error: str | None = None
    running: int = 0
    queued: int = 0
    hardware: Hardware | None = None
    workers: list[str] = []
    """Of a fleet: those that asked for a job in the last minute or so."""


def configured(settings: Settings) -> list[Partition]:
    return list(settings.partitions.values()) or [settings.partition(LOCAL)]


def states(store: Store, settings: Settings) -> list[PartitionState]:
    store.queue.recover()
    jobs = Counter((job.partition, job.status) for run in store.runs.unfinished() for job in run.jobs)
    over = threading.Event()
    check = Deadline(math.inf, "", over.is_set).check

    def look(partition: Partition) -> PartitionState:
        return state_of(partition, store.home, settings, check, running=jobs[partition.name, "running"])

    with ThreadPoolExecutor(AT_ONCE) as pool, contextlib.ExitStack() as stack:
        stack.callback(over.set)  # After Ctrl-C, no board is waited for.
        found = list(pool.map(look, configured(settings)))
    for state in found:
        state.queued = jobs[state.name, "queued"]
    return found


def state_of(
    partition: Partition, home: Home, settings: Settings, check: Callable[[], None] = lambda: None, running: int = 0
) -> PartitionState:
    fleet = settings.fleet or Fleet()
    place = {"ssh": address(partition), "fleet": fleet.temporal}.get(partition.kind, "this machine")
    state = PartitionState(name=partition.name, kind=partition.kind, place=place, running=running)
    if partition.image:
        state.place = f"{partition.image} on {place}"
    try:
        if partition.kind == "fleet":
            _look_at_fleet(state, fleet, home)
        else:
            _look_at_machine(state, Visit(msgspec.structs.replace(partition, retry=0), home.root, check=check))
    except (DaisyError, OSError) as error:
        state.state, state.error = "unavailable", str(error)
    return state


def set_up(partition: Partition, home: Home, progress: Callable[[str], None]) -> str:
    """Install what a board lacks for measuring models. Returns what was done."""
    if partition.kind != "ssh" or partition.image:
        raise InputError(
            f'Partition {partition.name} has nothing to set up: that is for "kind: ssh" without an image. '
            f'"daisy doctor {partition.name}" says what it lacks.'
        )
    with contextlib.closing(open_host(Visit(msgspec.structs.replace(partition, retry=0), home.root, progress))) as host:
        command = host.ask(installs.pip_command, host.root, NEEDED)
        if command is None:
            return f"{partition.name} has numpy and ONNX Runtime already."
        progress(f"installing on {partition.host}")
        deadline = Deadline(INSTALL_SECONDS, "pip did not finish within an hour. Check the board's network.")
        status, output = run_to_end(host.start(Launch(command)), deadline)
        if status:
            raise DaisyError(
                f"pip {how_it_ended(status)} on {partition.host}. If there is no wheel for this board, install its "
                f'vendor\'s build of ONNX Runtime, and set "python" to its interpreter.{quoted(output)}'
            )
        return f"Installed in {host.ask(installs.packages_folder, host.root)} on {partition.host}."


def _look_at_machine(state: PartitionState, visit: Visit) -> None:
    partition = visit.partition
    with contextlib.closing(open_host(visit)) as host:
        state.hardware = target_hardware(partition, msgspec.convert(host.ask(hardware.describe), Hardware))
        require_tools(partition)
        if partition.image or partition.containers == "run":
            from runner.partitions.docker_engine import Engine

            with contextlib.closing(Engine(host)) as engine, engine.trying("list its images"):
                if partition.image and partition.pull == "never" and not engine.has(partition.image):
                    raise DaisyError(f'The image {partition.image} is not there, and it has "pull: never".')
        if (held := host.ask(lock.take)) is None:
            state.state = "busy"
        else:
            host.ask(lock.release, held)


def _look_at_fleet(state: PartitionState, fleet: Fleet, home: Home) -> None:
    require_temporal()
    import asyncio

    from runner.service.fleet import temporal

    async def workers() -> list[str]:
        return await temporal.waiting_workers(await temporal.connect(fleet), fleet, state.name)

    temporal.silence_temporal()
    state.workers = asyncio.run(workers())
    if not is_locked(home.locks / SERVING):
        raise DaisyError(NOT_SERVING)
    if state.running:  # A busy worker asks for no job, so it may not be among the workers.
        state.state = "busy"
    elif not state.workers:
        advice = f'If none is busy, start "daisy worker --partition {state.name}".'
        raise DaisyError(f"No worker has asked for a job lately. {advice}")
