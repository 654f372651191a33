"""`daisy partitions`: what each is, and whether it would take a job now."""

import contextlib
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
from runner.partitions.registry import open_host
from runner.partitions.running import how_it_ended, quoted, run_to_end
from runner.partitions.ssh_client import address
from runner.probe.host import hardware, installs, lock
from runner.results.record import Record
from runner.results.run import Hardware
from runner.service.fleet.routing import require_temporal
from runner.service.fleet.tickets import NOT_SERVING, SERVING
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
    """Of a fleet: those that asked for a job in the last few minutes."""


def configured(settings: Settings) -> list[Partition]:
    return list(settings.partitions.values()) or [settings.partition(LOCAL)]


def states(store: Store, settings: Settings) -> list[PartitionState]:
    jobs = Counter((job.partition, job.status) for run in store.runs.unfinished() for job in run.jobs)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        found = list(pool.map(lambda each: state_of(each, store.home, settings), configured(settings)))
    for state in found:
        state.running, state.queued = jobs[state.name, "running"], jobs[state.name, "queued"]
        if state.kind == "fleet" and state.running and state.state == "ready":
            state.state = "busy"
    return found


def state_of(partition: Partition, home: Home, settings: Settings) -> PartitionState:
    fleet = settings.fleet or Fleet()
    place = {"ssh": address(partition), "fleet": fleet.temporal}.get(partition.kind, "this machine")
    state = PartitionState(name=partition.name, kind=partition.kind, place=place)
    if partition.image:
        state.place = f"{partition.image} on {place}"
    try:
        _look_at_fleet(state, fleet, home) if partition.kind == "fleet" else _look_at_machine(state, partition, home)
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


def _look_at_machine(state: PartitionState, partition: Partition, home: Home) -> None:
    with contextlib.closing(open_host(Visit(msgspec.structs.replace(partition, retry=0), home.root))) as host:
        state.hardware = msgspec.convert(host.ask(hardware.describe), Hardware)
        if partition.image or partition.containers == "run":
            from runner.partitions.docker_engine import Engine

            Engine(host).close()
        if (held := host.ask(lock.take)) is None:
            state.state = "busy"
        else:
            host.ask(lock.release, held)


def _look_at_fleet(state: PartitionState, fleet: Fleet, home: Home) -> None:
    require_temporal()
    import asyncio

    from runner.service.fleet import errands, temporal

    async def workers() -> list[str]:
        return await temporal.waiting_workers(await temporal.connect(fleet), fleet, state.name)

    errands.silence_temporal()
    state.workers = asyncio.run(workers())
    if not is_locked(home.locks / SERVING):
        raise DaisyError(NOT_SERVING)
    if not state.workers:
        raise DaisyError(
            f'No worker has asked for a job lately. If none is busy, start "daisy worker --partition {state.name}".'
        )
