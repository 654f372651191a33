"""Counting instructions where the CPU has no counter for them."""

import statistics
from collections.abc import Callable, Sequence

from runner.errors import DaisyError
from runner.measure.extra_run import ExtraRun
from runner.results.benchmark import Metric

INFERENCES = 3
_CALLGRIND = ("valgrind", "--quiet", "--tool=callgrind", "--vgdb=no", "--dump-line=no")
# Python's hashes are salted, and so would be the work that its dictionaries do.
_FIXED = 'PYTHONHASHSEED="${PYTHONHASHSEED:-0}"'


def count_command(run: ExtraRun, command: str) -> Metric:
    """A child would inherit its parent's count, so that is written out, and begun anew, before each fork."""
    _require(run)
    if run.spec.mode == "control":
        raise DaisyError("there is no counter, and valgrind cannot count only the stretches that a program enables")
    options = f"--trace-children=yes --dump-before=fork --callgrind-out-file={run.path('count.%p')}"
    run.command_under("valgrind", f"{_FIXED} {' '.join(_CALLGRIND)} {options}", command)
    return _metric(sum(_totals(run, "count.*")), "the whole command")


def count_inference(run: ExtraRun, infer: Callable[[Sequence[str]], None]) -> Metric:
    """`infer` runs INFERENCES marked ones, in a probe under that program."""
    _require(run)
    options = ["--dump-before=getppid", f"--callgrind-out-file={run.folder}/count"]
    infer([*_CALLGRIND, *options])
    last = f"$(ls count.* | sort -t. -k2 -n | tail -n {INFERENCES})"
    return _metric(statistics.median_low(_totals(run, last)), "one inference, on its simulated CPU")


def _require(run: ExtraRun) -> None:
    if not run.has("valgrind"):
        raise DaisyError("there is no counter to read here. Install valgrind, which counts them without one")


def _totals(run: ExtraRun, files: str) -> list[int]:
    run.require(f"grep -h '^totals:' {files} >totals", "reading valgrind's counts")
    with run.side.reading(f"{run.folder}/totals") as lines:
        counts = [int(word) for line in lines if (word := line[7:30].strip()).isdecimal()]
    if not any(counts):
        raise DaisyError("valgrind counted nothing")
    return counts


def _metric(count: int, covers: str) -> Metric:
    return Metric("", count, [count], f"valgrind, {covers}", repeats=True)
