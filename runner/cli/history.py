"""`daisy bisect` and `daisy backfill`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli import benchmark_flags as flags
from runner.cli.options import DataFolder, Json, open_store

if TYPE_CHECKING:
    from runner.cli.output import RunPrinter
    from runner.store.store import Store
    from runner.usecases.old_commits import OldCommits

Repo = Annotated[str, typer.Option(metavar="NAME|PATH", help="A watched repository, or a clone.")]
WorkflowFrom = Annotated[
    str | None, typer.Option(metavar="REF", help="Use this commit's workflows for all. Default: each one's own.")
]


def bisect(
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A commit that is fast.")],
    bad: Annotated[str, typer.Argument(metavar="[BAD]", help="A later one that is slow.")] = "HEAD",
    repo: Repo = ".",
    benchmark: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the one that slowed most.")] = None,
    workflow: Annotated[str | None, typer.Option(metavar="FILE", help="Only this workflow's benchmarks.")] = None,
    partition: flags.Partition = None,
    threshold: flags.Threshold = None,
    workflow_from: WorkflowFrom = None,
    data: DataFolder = None,
    as_json: Json = False,
) -> None:
    """Find the commit that made a benchmark slower."""
    import msgspec

    from runner.cli.output import RunPrinter, print_json, report_path
    from runner.report.terminal import say
    from runner.usecases.bisect import Bisect

    with open_store() as store:
        printer = RunPrinter(store, as_json=True)
        history = _old_commits(store, repo, workflow_from, data, printer)
        found = Bisect(history, printer.aside, workflow, benchmark, partition, threshold).run(good, bad)
        report = report_path(store, store.runs.get(found.run)) if found.run else None
    if as_json:
        print_json(msgspec.structs.asdict(found) | {"report": report})
    else:
        say(f"{found.summary}\nReport: {report}")
    raise typer.Exit(0 if found.candidates else 1)


def backfill(
    commits: Annotated[str, typer.Argument(metavar="RANGE", help="Such as v1.0..main; or a branch, for all of it.")],
    repo: Repo = ".",
    last: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the newest N of them.")] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose history it is. Default: the range's end.")
    ] = None,
    workflow_from: WorkflowFrom = None,
    again: Annotated[bool, typer.Option("--again", help="Also those that were measured before.")] = False,
    data: DataFolder = None,
    as_json: Json = False,
) -> None:
    """Measure past commits of a branch, for its history."""
    from runner.cli.output import RunPrinter
    from runner.usecases.backfill import backfill

    with open_store() as store:
        printer = RunPrinter(store, as_json)
        history = _old_commits(store, repo, workflow_from, data, printer)
        try:
            backfill(history, commits, branch=branch, last=last, again=again, say=printer.aside)
        except KeyboardInterrupt:
            printer.finish()
            raise
        printer.finish()
        raise typer.Exit(0 if printer.all_well else 1)


def _old_commits(
    store: "Store", repo: str, workflow_from: str | None, data: Path | None, printer: "RunPrinter"
) -> "OldCommits":
    from runner.service.runs.clones import by_name_or_path
    from runner.service.runs.planning import Data
    from runner.usecases.old_commits import OldCommits

    clone, executor = by_name_or_path(store, repo), printer.executor()
    return OldCommits(executor, clone, Data(data), clone.commit(workflow_from) if workflow_from else None, printer)
