"""`profiler: perf` and `py-spy`: recording a command's call stacks, and making its top functions and flame graph."""

import itertools
import math
import re
import shlex
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from runner.errors import DaisyError, one_line
from runner.measure.profilers.extra_run import ExtraRun
from runner.partitions.running import how_it_ended, quoted
from runner.probe.counters import FORBIDDEN
from runner.results.profile import UNSEEN, Frame, Function, Profile

MAX_FUNCTIONS, MAX_FRAMES, MAX_DEPTH = 100, 400, 60
MAX_NAME_LENGTH = 120
MIN_FRAME_SHARE = 0.005
WANTED_SAMPLES, MIN_SAMPLES = 3000, 10
CROWDED = 1.1
"""A profile is crowded above this many times the samples that its CPU time explains, plus three standard errors."""
_PERF_FRAME = re.compile(r"\s+[0-9a-f]+ (.*) \((.*)\)$")
_PYTHON_FRAME = re.compile(r"(.*) \(([^()]*)\)")
_RECORD = re.compile(r'process \d+:"')
_BEFORE_MAIN = re.compile(r"_start|__libc_start\w*|_{0,2}(GI___)?clone3?|start_thread")
# py-spy ends, and kills its child, as soon as no Python runs. So this parent outlasts the command, restores its stdout,
# and records its status and CPU time in microseconds. py-spy looks for new processes every 0.1 s after it finds the
# parent, so the command starts shortly before the second look.
_PARENT = """import os, signal, sys, time
time.sleep(0.08)
os.dup2(9, 1)
os.close(9)
child = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
_, ending, usage = os.wait4(child, 0)
status, cpu = os.waitstatus_to_exitcode(ending), round(1e6 * (usage.ru_utime + usage.ru_stime))
for name, value in (("status", status if status >= 0 else 128 - status), ("cpu", cpu)):
    with open(os.path.join(sys.argv[1], name), "w") as file:
        print(value, file=file)
"""


class Call(NamedTuple):
    name: str
    module: str


Stacks = Counter[tuple[Call, ...]]
"""How many samples had each stack, from its outermost call."""

UNSEEN_STACK = (Call(UNSEEN, ""),)
"""The stack for time that the profiler missed. Its count is the samples that this time would have given."""
Recording = tuple[Stacks, int | None]
"""The stacks and, if the profiler misses some CPU time, the number of samples that all of it would give."""


def taken(stacks: Stacks) -> int:
    return stacks.total() - stacks[UNSEEN_STACK]


def summarise(stacks: Stacks, profiler: str, covers: str, seconds: float) -> Profile:
    samples = stacks.total()
    own, total = Counter[Call](), Counter[Call]()
    paths: Counter[tuple[str, ...]] = Counter()
    for stack, count in stacks.items():
        own[stack[-1]] += count
        total.update(dict.fromkeys(stack, count))
        names = tuple(_short(call.name) for call, _ in itertools.groupby(stack))[:MAX_DEPTH]  # Recursion is one box.
        paths.update({names[:depth]: count for depth in range(1, len(names) + 1)})

    def time(count: int) -> float:
        return float(f"{count / samples * seconds:.5g}")

    functions = [
        Function(name=_short(call.name), module=_short(call.module), seconds=time(n), total_seconds=time(total[call]))
        for call, n in own.most_common(MAX_FUNCTIONS)
    ]
    # No box is wider than its caller's, so the widest bring their callers with them.
    wide = (path for path in paths if paths[path] >= MIN_FRAME_SHARE * samples)
    kept = sorted(sorted(wide, key=lambda path: (-paths[path], len(path)))[:MAX_FRAMES])
    place = {path: index for index, path in enumerate(kept)}
    frames = [Frame(name=path[-1], parent=place.get(path[:-1]), seconds=time(paths[path])) for path in kept]
    return Profile(
        profiler=profiler, samples=taken(stacks), seconds=seconds, covers=covers, functions=functions, frames=frames
    )


def _short(name: str) -> str:
    return one_line(name, MAX_NAME_LENGTH)


def profile_command(run: ExtraRun, command: str, cpu_seconds: float, *, is_measured: bool) -> Profile:
    """Profile one run. `cpu_seconds` is about how long a run takes; if `is_measured`, it is the timed runs' median."""
    name = run.spec.profiler or ""
    record, fastest = _PROFILERS[name]
    # An odd rate does not keep step with a program's own timers.
    rate = int(min(fastest, max(5, WANTED_SAMPLES / max(cpu_seconds, 1e-3)))) | 1
    stacks, due = record(run, command, rate)
    if due is not None:
        stacks += Counter({UNSEEN_STACK: max(0, due - stacks.total())})
    if taken(stacks) < MIN_SAMPLES:
        why = ", or it runs no Python" if name == "py-spy" else ""
        raise DaisyError(f"{name} took too few samples: the command computes for too short a time{why}")
    covers = "the enabled stretches" if (name, run.spec.mode) == ("perf", "control") else "the whole command"
    covers += ", outside the kernel" * (name == "perf")
    profile = summarise(stacks, name, covers, cpu_seconds if is_measured else stacks.total() / rate)
    profile.crowded = due is not None and profile.samples > CROWDED * due + 3 * math.sqrt(due)
    return profile


def _perf(run: ExtraRun, command: str, rate: int) -> Recording:
    """Record with perf. Its software clock gives each sample a fixed time, and user space needs no privilege."""
    if not run.has("perf"):
        raise DaisyError('perf is not installed where the steps run. On Debian, its package is "linux-perf"')
    start = f"perf record --quiet -N -B -e cpu-clock:u --user-callchains -F {rate} -o {run.path('perf.data')}"
    # Compilers leave out frame pointers, so the stack is unwound from a copy where this perf can do that.
    for options in ("--no-bpf-event --call-graph dwarf", "-g"):
        status, output = run.shell(f"{start.replace(' --quiet', '')} {options} -- true")
        if not status:
            break
    else:
        is_forbidden = re.search("paranoid|permission|not permitted", output, re.IGNORECASE)
        raise DaisyError(FORBIDDEN if is_forbidden else f"perf {how_it_ended(status)}.{quoted(output)}")
    if run.spec.mode == "control":
        run.require("mkfifo ctl ack", "mkfifo")
        start = f"PERF_CTL_FIFO={run.path('ctl')} PERF_ACK_FIFO={run.path('ack')} {start}"
        options += f" -D -1 --control fifo:{run.path('ctl')},{run.path('ack')}"
    run.command_under("perf", f"{start} {options} --", command)
    # Without the variable, perf would ask the distribution's server for symbols.
    run.require("DEBUGINFOD_URLS= perf script -f -i perf.data --no-inline -F comm,ip,sym,dso >stacks", "perf script")
    with run.side.reading(f"{run.folder}/stacks") as lines:
        return read_perf(lines), None


def read_perf(lines: Iterable[str]) -> Stacks:
    """Parse `perf script`. A sample is a program's name, its indented frames (innermost first) and an empty line."""
    stacks: Stacks = Counter()
    program, calls = "", []
    for line in lines:
        if line.startswith("\t") and (found := _PERF_FRAME.match(line.rstrip()[:2000])):
            module = PurePosixPath(found[2]).name.strip("[]")
            name = f"[{module}]" if found[1] == "[unknown]" else found[1].partition("@@")[0]
            if not _BEFORE_MAIN.fullmatch(name):
                calls.append(Call(name, module))
        elif line.strip():
            program = line.strip()
        elif program:
            stacks[Call(program, ""), *reversed(calls)] += 1
            program, calls = "", []
    return stacks


def _py_spy(run: ExtraRun, command: str, rate: int) -> Recording:
    """Record with py-spy. Its status is ignored: it may fail as the command ends, and is 0 if the command fails."""
    start = f"{_py_spy_program(run)} record --format raw --nolineno --subprocesses --rate {rate}"
    parent = shlex.join([run.side.python(run.spec) or "python3", "-ISc", _PARENT, run.folder])
    spied = f"{start} --output {run.path('stacks')} -- {parent}"
    before = f'_spy() {{ {spied} "$@" 9>&1 >/dev/null || :; return "$(cat {run.path("status")})"; }}; _spy'
    # Without a trap, the shell would become its last program, under an id that py-spy has given up on.
    run.command_under("py-spy", before, f"trap : EXIT; {command}")
    run.require("touch stacks", "touch")
    with run.side.reading(f"{run.folder}/cpu") as file:
        if not (cpu := file.read(15).strip()).isdecimal():
            raise DaisyError("the CPU time of py-spy's run was not recorded")
    with run.side.reading(f"{run.folder}/stacks") as lines:
        return read_folded(_of_children(lines)), round(int(cpu) * rate / 1e6)


def _of_children(lines: Iterable[str]) -> Iterator[str]:
    """Yield the last line of each record but the parent's own. A command line in a record may span several lines."""
    last = ""
    for line in lines:
        if _RECORD.match(line):
            yield last
            last = ""
        if last or '";process ' in line:
            last = line
    yield last


def read_folded(lines: Iterable[str]) -> Stacks:
    """Parse folded stacks. A line is frames between semicolons and a count; the first frames are command lines."""
    stacks: Stacks = Counter()
    for line in lines:
        stack, _, count = line.rstrip().rpartition(" ")
        frames = map(_PYTHON_FRAME.fullmatch, (frame[:2000] for frame in f"{stack};".rpartition('";')[2].split(";")))
        calls = [Call(found[1], found[2]) for found in frames if found]
        if count.isdecimal() and int(count[:12]) > 0 and (calls or stack.endswith('"')):
            stacks[tuple(calls) or (Call("[starting or ending Python]", ""),)] += int(count[:12])
    return stacks


def _py_spy_program(run: ExtraRun) -> str:
    """Return the steps' own py-spy or else, if it runs there, a copy of ours."""
    if run.has("py-spy"):
        return "py-spy"
    if (ours := Path(sysconfig.get_path("scripts"), "py-spy")).exists():
        run.side.workspace.put(ours, f"{run.folder}/py-spy")
        if not run.shell("chmod +x py-spy && ./py-spy --version")[0]:
            return run.path("py-spy")
    raise DaisyError('py-spy is not installed where the steps run. Add "pip install py-spy" to "build"')


_PROFILERS: dict[str, tuple[Callable[[ExtraRun, str, int], Recording], int]] = {
    "perf": (_perf, 1999),
    "py-spy": (_py_spy, 249),
}
"""Each profiler's recording function, and its highest rate in samples a second."""
