"""`daisy watch`, `daisy demo` and `daisy site`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.cli.options import Json, open_store

site_app = typer.Typer(help="The static site of reports.", no_args_is_help=True)


def watch(
    once: Annotated[bool, typer.Option("--once", help="Poll once, and end when the queue is empty.")] = False,
    interval: Annotated[float, typer.Option(metavar="SECONDS", min=0.1, help="The time between polls.")] = 30,
    as_json: Json = False,
) -> None:
    """Poll the watched repositories and run what is new."""
    from runner.cli.output import RunPrinter, settings_of
    from runner.report.terminal import say
    from runner.service.scheduler import Scheduler
    from runner.service.watcher import Watcher

    if as_json and not once:
        raise typer.BadParameter("it prints one document at the end, so it needs --once.", param_hint="--json")
    with open_store() as store:
        printer = RunPrinter(store, as_json)
        scheduler = Scheduler(store, settings_of(store.home), printer.progress)
        watcher = Watcher(scheduler, printer, lambda error: say(error, "red", stderr=True))
        if not store.repositories.all():
            say('No repository is watched yet. Add one with "daisy repo add NAME URL".', stderr=True)
        if not once:
            say(
                f"Polling every {interval:g} s; Ctrl-C stops. Reports: {store.home.site / 'index.html'}",
                stderr=True,
            )
            watcher.forever(interval)
        try:
            watcher.once()
        finally:
            printer.finish(unreachable=watcher.errors)
        if not printer.runs and not watcher.errors:
            say("Nothing new to run.", stderr=True)
        raise typer.Exit(0 if printer.all_well and not watcher.errors else 1)


def demo(
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="Default: a new temporary folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the whole story, offline, on a repository made for it."""
    import tempfile

    from runner.cli.output import RunPrinter
    from runner.config.settings import Settings
    from runner.report.terminal import say
    from runner.service.demo import demo_home, play
    from runner.service.scheduler import Scheduler
    from runner.service.watcher import Watcher
    from runner.store.store import Store

    folder = (folder or Path(tempfile.mkdtemp(prefix="daisy-demo-"))).resolve()
    with Store(demo_home(folder)) as store:
        printer = RunPrinter(store, as_json, top=3)
        watcher = Watcher(Scheduler(store, Settings(), printer.progress), printer)
        play(folder, watcher, lambda text: say(text, "bold", stderr=True))
        printer.finish()
        say(f"Open {store.home.site / 'index.html'} in a browser.", "bold", stderr=as_json)
        # The pull request is meant to be blocked, so only what could not be measured is a failure.
        jobs = [job for run in printer.runs for job in store.results.of(run).jobs]
        raise typer.Exit(1 if any(job.error or any(each.error for each in job.benchmarks) for job in jobs) else 0)


@site_app.command()
def build() -> None:
    """Write every page again from the stored results, and print where the site is."""
    from runner.service.publishing import rebuild

    with open_store() as store:
        rebuild(store)
        print(store.home.site / "index.html")
