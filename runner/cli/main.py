"""The `daisy` command."""

import os
import signal
import sys
import time
from types import FrameType
from typing import Annotated

import typer

from runner import __version__
from runner.cli import measuring, partitions, past, repositories, runs, secrets, site, storage, watching, workflows
from runner.cli.options import INTERRUPTED
from runner.errors import DaisyError, Terminated

CLEAN_UP_SECONDS = 10

app = typer.Typer(
    help="Self-hosted CI benchmarking for ONNX models and commands, layer by layer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    watching.demo,
    workflows.init,
    workflows.check,
    measuring.profile,
    measuring.compare,
    measuring.run,
    watching.watch,
    watching.serve,
    partitions.worker,
    partitions.doctor,
    past.bisect,
    past.backfill,
    site.gc,
):
    app.command()(command)
app.add_typer(repositories.app, name="repo")
app.add_typer(partitions.app, name="partitions")
app.add_typer(storage.app, name="storage")
app.add_typer(runs.app, name="runs")
app.add_typer(secrets.app, name="secrets")
app.add_typer(site.app, name="site")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"daisy-runner {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    _stop_cleanly_on_signals()
    try:
        app(prog_name="daisy")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (DaisyError, OSError, UnicodeError) as error:
        from runner.report.terminal import say

        say(_describe(error), "red", stderr=True)
        sys.exit(_exit_status(error))


def _describe(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "An argument or a file name is not UTF-8. Rename it."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename}: {error.strerror}."
    return str(error)


def _exit_status(error: Exception) -> int:
    if isinstance(error, DaisyError):
        return error.exit_status
    about_a_path = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError)
    return 2 if isinstance(error, (UnicodeError, *about_a_path)) else 1


def _stop_cleanly_on_signals() -> None:
    """A second Ctrl-C soon after the first is ignored, or it would cut short the saving of results."""
    last = -float("inf")

    def interrupt(number: int, _frame: FrameType | None) -> None:
        nonlocal last
        if time.monotonic() - last > CLEAN_UP_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt if number == signal.SIGINT else Terminated

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, interrupt)
