"""An untimed run under a tool. If it fails, only the figure that it was to give is lost."""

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
    """The tool cannot be used because of the partition, not because of the commit."""


class ExtraRun:
    def __init__(self, side: Side, spec: BenchmarkSpec) -> None:
        message = 'its extra run would have taken over half of the time that was left. Raise "timeout"'
        deadline = side.deadline.within(SHARE_OF_TIME_LEFT * side.deadline.remaining, message)
        self.side, self.spec, self.folder = dataclasses.replace(side, deadline=deadline), spec, side.new_folder()

    def shell(self, script: str) -> tuple[int, str]:
        """Run a script in `folder` with the benchmark's variables. Return its status and the end of its output."""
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
        """Return the path of a file in `folder`, quoted for a shell."""
        return shlex.quote(f"{self.folder}/{name}")

    def command_under(self, tool: str, before: str, command: str) -> None:
        """Run a command under a tool. `before` is the shell text that goes in front of the command."""
        wrapped = f'{before} "${{BASH:-/bin/sh}}" -ec {shlex.quote(command)}'
        self.side.log.reset_quote()
        with contextlib.closing(Timer(self.side, self.spec, wrapped, [])) as timer:
            timer.load()
            status = timer.run().status
        if status:
            raise DaisyError(f"under {tool}, the command {self.side.ending(status)}")


@contextlib.contextmanager
def extra_run(side: Side, spec: BenchmarkSpec, result: Benchmark, name: str) -> Iterator[ExtraRun]:
    """Open an extra run. If it fails, record the failure as the reason why `name` is unavailable."""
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
