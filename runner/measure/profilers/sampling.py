"""`profiler: perf` and `py-spy`: one more run of a command, for its call stacks."""

import math
import re
import shlex
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from runner.errors import DaisyError
from runner.measure.profilers.extra_run import ExtraRun
from runner.measure.profilers.stacks import UNSEEN_STACK, Call, Stacks, summarise, taken
from runner.partitions.running import how_it_ended, quoted
from runner.probe.counters import FORBIDDEN
from runner.results.profile import Profile

WANTED_SAMPLES, MIN_SAMPLES = 3000, 10
CROWDED = 1.1
"""Samples over those that the CPU time explains, besides three standard errors of their count."""
Recording = tuple[Stacks, int | None]
"""With the number of samples that the run's CPU time would give, if the profiler does not see all of it."""
_PERF_FRAME = re.compile(r"\s+[0-9a-f]+ (.*) \((.*)\)$")
_PYTHON_FRAME = re.compile(r"(.*) \(([^()]*)\)")
_RECORD = re.compile(r'process \d+:"')
_BEFORE_MAIN = re.compile(r"_start|__libc_start\w*|_{0,2}(GI___)?clone3?|start_thread")
# py-spy ends, and kills its child, as soon as no Python runs. This one outlasts the command, gives it back its stdout,
# and notes its status and its CPU time in microseconds. py-spy looks for new processes as it finds this one and every
# 0.1 s from then, so the command starts shortly before the second look and not just after the first.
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


def profile_command(run: ExtraRun, command: str, cpu_seconds: float, *, is_measured: bool) -> Profile:
    """`cpu_seconds` is about what a run takes; `is_measured`, if it is the median of the timed ones."""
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
    """The software clock is on every machine, and makes a sample a fixed time. User space needs no privilege."""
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
    """A sample is its program's name, then its frames from the innermost, indented, then an empty line."""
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
    """Its own status says nothing: it may fail as the command ends, and is 0 when the command fails."""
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
    """The last line of each record that is not the parent's own. Command lines in a record keep their line breaks."""
    last = ""
    for line in lines:
        if _RECORD.match(line):
            yield last
            last = ""
        if last or '";process ' in line:
            last = line
    yield last


def read_folded(lines: Iterable[str]) -> Stacks:
    """A line is frames between semicolons, and a count. The first name processes, by their whole command lines."""
    stacks: Stacks = Counter()
    for line in lines:
        stack, _, count = line.rstrip().rpartition(" ")
        frames = map(_PYTHON_FRAME.fullmatch, (frame[:2000] for frame in f"{stack};".rpartition('";')[2].split(";")))
        calls = [Call(found[1], found[2]) for found in frames if found]
        if count.isdecimal() and int(count[:12]) > 0 and (calls or stack.endswith('"')):
            stacks[tuple(calls) or (Call("[starting or ending Python]", ""),)] += int(count[:12])
    return stacks


def _py_spy_program(run: ExtraRun) -> str:
    """The steps' own or, where it can run, a copy of ours."""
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
"""Each with the most samples a second that it can take."""
