"""Reading ONNX Runtime's profile."""

import bisect
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from runner.errors import DaisyError

_SUFFIX = "_kernel_time"
_CONTAINERS = ("If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")

TypedShape = tuple[str, list[int]]
KernelKey = tuple[str, str]
"""The name of the If, Loop or Scan that a kernel ran inside (or ""), and the kernel's own name."""


class _Arguments(msgspec.Struct):
    op_name: str = ""
    provider: str = ""
    input_type_shape: list[dict[str, list[int]]] = []
    output_type_shape: list[dict[str, list[int]]] = []


class _Event(msgspec.Struct):
    cat: str = ""
    name: str = ""
    ts: int = 0
    dur: int = 0
    args: msgspec.Raw = msgspec.Raw(b"{}")


@dataclass
class Call:
    """One execution of a kernel."""

    inputs: list[TypedShape]
    outputs: list[TypedShape]


@dataclass
class KernelTimes:
    op: str
    provider: str
    seconds: list[float]
    """The kernel's self time in each inference."""
    calls: list[Call] = field(default_factory=list)
    """The kernel's calls in the first inference that it ran in."""


def read_profile(file: Path, runs: list[int]) -> dict[KernelKey, KernelTimes]:
    """Return the kernels of the inferences numbered `runs`, in execution order."""
    try:
        inferences = _inferences(msgspec.json.decode(file.read_bytes(), type=list[_Event]))
        # A profile stops growing at a million events. An inference's own event comes last, so those seen are whole.
        chosen = [inferences[run] for run in runs if run < len(inferences)] or inferences[-1:]
        kernels: dict[KernelKey, KernelTimes] = {}
        for index, events in enumerate(chosen):
            _add_inference(kernels, events, index, len(chosen))
    except msgspec.MsgspecError as error:
        raise DaisyError(f"The runtime's profile cannot be read ({error}).") from None
    return kernels


def _inferences(events: list[_Event]) -> list[list[_Event]]:
    starts = sorted(event.ts for event in events if event.name == "model_run" and event.cat == "Session")
    last_end = max((event.ts + event.dur for event in events if event.name == "model_run"), default=-1)
    inferences: list[list[_Event]] = [[] for _ in starts]
    for event in events:
        if event.cat == "Node" and event.name.endswith(_SUFFIX) and starts and starts[0] <= event.ts <= last_end:
            inferences[bisect.bisect_right(starts, event.ts) - 1].append(event)
    return inferences


def _add_inference(kernels: dict[KernelKey, KernelTimes], events: list[_Event], index: int, count: int) -> None:
    """Add one inference's self times. Events are written as they end, so a body's come just before its container's."""
    decode = msgspec.json.Decoder(_Arguments).decode
    ops: dict[str, str] = {}
    parents: dict[int, str] = {}
    self_time = [event.dur for event in events]
    finished: list[int] = []
    for position, event in enumerate(events):
        if event.name not in ops:
            ops[event.name] = decode(event.args).op_name
        while ops[event.name] in _CONTAINERS and finished and _lies_in(events[finished[-1]], event):
            child = finished.pop()
            parents[child] = event.name.removesuffix(_SUFFIX)
            self_time[position] -= events[child].dur
        finished.append(position)
    new = set()
    for position in sorted(range(len(events)), key=lambda position: events[position].ts):
        event = events[position]
        key = (parents.get(position, ""), event.name.removesuffix(_SUFFIX))
        if key not in kernels or key in new:
            arguments = decode(event.args)
            new.add(key)
            kernel = kernels.setdefault(key, KernelTimes(arguments.op_name, arguments.provider, [0.0] * count))
            kernel.calls.append(Call(_shapes(arguments.input_type_shape), _shapes(arguments.output_type_shape)))
        kernels[key].seconds[index] += max(self_time[position], 0) / 1e6


def _lies_in(event: _Event, container: _Event) -> bool:
    return event.ts > container.ts or (event.ts == container.ts and 0 < event.dur <= container.dur)


def _shapes(entries: list[dict[str, list[int]]]) -> list[TypedShape]:
    return [pair for entry in entries for pair in entry.items()]
