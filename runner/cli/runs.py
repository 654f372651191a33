"""`daisy runs`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.cli.options import Json, RunId, open_store
from runner.errors import InputError, listed, unknown

app = typer.Typer(help="The queue and the past.", no_args_is_help=True)


@app.command("list")
def list_runs(
    repository: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this repository's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many, newest first.")] = 100,
    as_json: Json = False,
) -> None:
    """List runs."""
    from runner.cli.output import print_json, run_document
    from runner.report import terminal, units, wording
    from runner.results.record import FORMAT

    with open_store() as store:
        known = store.repository_names()
        if repository is not None and repository not in known:
            raise InputError(unknown("repository", repository, known))
        runs = store.runs.latest(limit, repository)
        if as_json:
            print_json({"format": FORMAT, "runs": [run_document(store, run, full=False) for run in runs]})
        elif runs:
            rows = (
                (
                    str(run.info.id),
                    terminal.status_text(run.status),
                    run.info.event.repository,
                    wording.event_title(run.info.event),
                    run.info.event.commit.sha[:10],
                    Path(run.info.workflow).name,
                    units.moment(run.info.created),
                )
                for run in runs
            )
            terminal.table(("Run>", "Status", "Repository", "Event", "Commit", "Workflow", "Created"), rows)
        else:
            terminal.say("There are no runs yet.")


@app.command()
def show(run: RunId, as_json: Json = False) -> None:
    """Print a run's results."""
    from runner.cli.output import RunPrinter

    with open_store() as store:
        printer = RunPrinter(store, as_json, top=10)
        printer(store.runs.get(run))
        printer.finish()


@app.command()
def logs(
    run: RunId, follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run has ended.")] = False
) -> None:
    """Print what a run's steps printed, so far."""
    from runner.report.terminal import say
    from runner.service.runs.logs import read_logs

    with open_store() as store:
        for is_heading, text in read_logs(store, run, follow=follow):
            say(text, "bold" if is_heading else "")


@app.command()
def approve(run: RunId) -> None:
    """Let a fork's pull request run, at exactly this commit."""
    from runner.service.runs import admin

    with open_store() as store:
        approved = admin.approve(store, run)
        sha = store.runs.get(run).info.event.commit.sha
    print(f"Approved commit {sha[:10]}. Queued run {listed(map(str, approved))}.")


@app.command()
def accept(
    run: RunId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it is intended. The report shows it.")],
    benchmark: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Default: all that block.")] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who decided. Default: your login.")] = None,
) -> None:
    """Let a run pass although a gate blocks it. The push of the same commit passes too."""
    from runner.report.terminal import say
    from runner.service.runs import acceptance

    with open_store() as store:
        names = acceptance.accept(store, run, reason, benchmark or [], by)
        say(f"Accepted {listed(names)}. The status of run {run} is now {store.runs.get(run).status}.")


@app.command()
def cancel(run: RunId) -> None:
    """Stop a run. Its finished benchmarks are kept."""
    from runner.service.runs import admin

    with open_store() as store:
        admin.cancel(store, run)
    print(f"Cancelled run {run}.")


@app.command()
def retry(run: RunId) -> None:
    """Queue a run again, with today's storage and partitions."""
    from runner.cli.output import settings_of
    from runner.service.runs import admin

    with open_store() as store:
        new = store.runs.get(admin.retry(store, settings_of(store.home), run))
    step = f'waits for "daisy runs approve {new.info.id}"' if new.status == "waiting" else "is queued"
    print(f"Run {new.info.id} {step}.")
