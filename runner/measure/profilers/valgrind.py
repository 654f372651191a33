"""Counting instructions where the CPU has no counter for them."""

import statistics
from collections.abc import Callable, Sequence

from runner.errors import DaisyError
from runner.measure.profilers.extra_run import ExtraRun, NotHereError
from runner.results.benchmark import Metric
from runner.stats.verdict import MIN_ROUNDS

INFERENCES = 3
_CALLGRIND = ("valgrind", "--quiet", "--tool=callgrind", "--vgdb=no", "--fair-sched=try")
# Fix Python's hash seed, which changes the work that dictionaries do. Stop threads spinning, which would be counted.
_FIXED = 'PYTHONHASHSEED="${PYTHONHASHSEED:-0}" OMP_WAIT_POLICY="${OMP_WAIT_POLICY:-passive}"'


def count_command(run: ExtraRun, command: str, parts: int) -> Metric:
    """Count instructions for each of a run's `parts`. Threads make the count vary, so then it is taken repeatedly."""
    _require(run)
    if run.spec.mode == "control":
        raise NotHereError("there is no counter, and valgrind cannot count only the stretches that a program enables")
    # A child would inherit its parent's count, so the count is written out and reset before each fork.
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
    """Count one inference's instructions. `infer` does INFERENCES marked inferences under the command it is given."""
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
