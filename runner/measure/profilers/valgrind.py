"""Counting instructions where the CPU has no counter for them."""

import statistics
from collections.abc import Callable, Sequence

from runner.errors import DaisyError
from runner.measure.profilers.extra_run import ExtraRun, NotHereError
from runner.results.benchmark import Metric
from runner.stats.verdict import MIN_ROUNDS

INFERENCES = 3
_CALLGRIND = ("valgrind", "--quiet", "--tool=callgrind", "--vgdb=no", "--fair-sched=try")
# Python's hashes are salted, and so would be the work that its dictionaries do. A thread that spins counts too.
_FIXED = 'PYTHONHASHSEED="${PYTHONHASHSEED:-0}" OMP_WAIT_POLICY="${OMP_WAIT_POLICY:-passive}"'


def count_command(run: ExtraRun, command: str, parts: int) -> Metric:
    """For each of a run's `parts`. With threads the count varies, so there are then enough for an interval."""
    _require(run)
    if run.spec.mode == "control":
        raise NotHereError("there is no counter, and valgrind cannot count only the stretches that a program enables")
    # A child would inherit its parent's count, so that is written out, and begun anew, before each fork.
    options = (
        f"--trace-children=yes --dump-before=fork --separate-threads=yes --callgrind-out-file={run.path('count.%p')}"
    )
    counts: list[float] = []
    while len(counts) < (MIN_ROUNDS if counts and not run.shell("ls count.*-02")[0] else 1):
        run.require("rm -f count.*", "rm")
        run.command_under("valgrind", f"{_FIXED} {' '.join(_CALLGRIND)} {options}", command)
        counts.append(sum(_totals(run, "count.*")) / parts)
    covers = "the whole command" + f", over its {parts} measurements" * (parts > 1)
    return Metric("", statistics.median(counts), counts, f"valgrind, {covers}", repeats=len(counts) == 1)


def count_inference(run: ExtraRun, infer: Callable[[Sequence[str]], None]) -> Metric:
    """`infer` runs INFERENCES marked ones, in a probe under that program."""
    _require(run)
    options = ["--dump-before=getppid", f"--callgrind-out-file={run.folder}/count"]
    infer([*_CALLGRIND, *options])
    last = f"$(ls count.* | sort -t. -k2 -n | tail -n {INFERENCES})"
    count = statistics.median_low(_totals(run, last))
    return Metric("", count, [count], "valgrind, one inference, on its simulated CPU", repeats=True)


def _require(run: ExtraRun) -> None:
    if not run.has("valgrind"):
        raise NotHereError("there is no counter to read here. Install valgrind, which counts them without one")


def _totals(run: ExtraRun, files: str) -> list[int]:
    run.require(f"grep -h '^totals:' {files} >totals", "reading valgrind's counts")
    with run.side.reading(f"{run.folder}/totals") as lines:
        counts = [int(word) for line in lines if (word := line[7:30].strip()).isdecimal()]
    if not any(counts):
        raise DaisyError("valgrind counted nothing")
    return counts
