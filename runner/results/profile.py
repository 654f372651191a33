"""Where a command spent its time, by function."""

from runner.results.record import Record

UNSEEN = "[not Python, or not sampled]"
"""Stands as a function for the CPU time of which py-spy has no sample."""


class Function(Record, kw_only=True):
    name: str
    module: str
    """Its program, library or source file."""
    seconds: float
    """In its own code."""
    total_seconds: float
    """With all that it calls."""


class Frame(Record, kw_only=True):
    """A box of the flame graph."""

    name: str
    parent: int | None
    """Its caller's place in the list, which is before its own."""
    seconds: float
    base_seconds: float | None = None


class Profile(Record, kw_only=True):
    """Times are shares of `seconds`."""

    profiler: str
    samples: int
    """Those that were really taken."""
    seconds: float
    covers: str
    functions: list[Function]
    """The most time of its own first."""
    frames: list[Frame]
    crowded: bool = False
    """py-spy sampled Python that waited for a core, so other programs' time may be counted as Python's."""


class FunctionChange(Record, kw_only=True):
    name: str
    module: str
    base_seconds: float
    head_seconds: float
    delta_seconds: float
