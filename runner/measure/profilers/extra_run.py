"""An untimed run under a tool. Whatever goes wrong with it costs only what it was to find out."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterator

from runner.errors import CancelledError, DaisyError, TimedOutError, UnreachableError
from runner.measure.command.timer import Timer
from runner.measure.side import Side
from runner.partitions.running import how_it_ended, quoted, run_to_end
from runner.results.benchmark import Benchmark
from runner.workflow.spec import BenchmarkSpec

SHARE_OF_TIME_LEFT = 0.5


class NotHereError(DaisyError):
    """The partition, and not the commit, is why the tool cannot be used."""


class ExtraRun:
    def __init__(self, side: Side, spec: BenchmarkSpec) -> None:
        message = 'its extra run would have taken over half of the time that was left. Raise "timeout"'
        deadline = side.deadline.within(SHARE_OF_TIME_LEFT * side.deadline.remaining, message)
        self.side, self.spec, self.folder = dataclasses.replace(side, deadline=deadline), spec, side.new_folder()

    def shell(self, script: str) -> tuple[int, str]:
        """Its status and the end of its output. It runs in `folder`, with the benchmark's variables."""
        side, argv = self.side, ["/bin/sh", "-c", f'mkdir -p "$0" && cd "$0" || exit; {script}', self.folder]
        process = side.workspace.spawn(argv, env=side.environment(self.spec), cwd=side.workspace.checkout)
        return run_to_end(process, side.deadline)

    def require(self, script: str, what: str) -> str:
        status, output = self.shell(script)
        if status:
            raise DaisyError(f"{what} {how_it_ended(status)}.{quoted(output)}")
        return output

    def has(self, program: str) -> bool:
        return self.shell(f"command -v {program}")[0] == 0

    def path(self, name: str) -> str:
        """Quoted for a shell."""
        return shlex.quote(f"{self.folder}/{name}")

    def command_under(self, tool: str, before: str, command: str) -> None:
        """`before` is the shell's text up to the program that `tool` is to run."""
        wrapped = f'{before} "${{BASH:-/bin/sh}}" -ec {shlex.quote(command)}'
        self.side.log.change_speaker()
        with contextlib.closing(Timer(self.side, self.spec, wrapped, [])) as timer:
            timer.load()
            status = timer.run().status
        if status:
            raise DaisyError(f"under {tool}, the command {self.side.ending(status)}")


@contextlib.contextmanager
def extra_run(side: Side, spec: BenchmarkSpec, result: Benchmark, name: str) -> Iterator[ExtraRun]:
    """A failure becomes the reason why `name` is unavailable."""
    run = ExtraRun(side, spec)
    side.progress(f"{spec.name}: one more run, for the {name}")
    try:
        yield run
    except (CancelledError, UnreachableError):
        raise
    except (DaisyError, FileNotFoundError) as error:
        if isinstance(error, TimedOutError):
            side.deadline.check()
        result.unavailable[name] = str(error) if isinstance(error, DaisyError) else "the tool wrote no result"
        if name != "profile" and not isinstance(error, NotHereError):
            result.lost.append(name)
    side.run(["rm", "-rf", run.folder])
