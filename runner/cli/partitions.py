"""`daisy partitions`, `daisy doctor` and `daisy worker`."""

from typing import Annotated

import typer

from runner.cli.options import Json, open_store

app = typer.Typer()
_COLOURS = {"ok": "green", "ready": "green", "warning": "yellow", "busy": "yellow"}


@app.callback(invoke_without_command=True)
def partitions(context: typer.Context, as_json: Json = False) -> None:
    """List the partitions with their state."""
    if context.invoked_subcommand is None:
        list_partitions(as_json)


@app.command("list")
def list_partitions(as_json: Json = False) -> None:
    """The same as without a command."""
    from runner.cli.output import print_json, settings_of
    from runner.report.terminal import plain, say, table
    from runner.results.record import FORMAT
    from runner.service.partition_states import states

    with open_store() as store:
        found = states(store, settings_of(store.home))
    if as_json:
        print_json({"format": FORMAT, "partitions": found})
        return
    rows = []
    for each in found:
        state = plain(each.state, _COLOURS.get(each.state, "red"))
        hardware = each.hardware.cpu if each.hardware else ", ".join(each.workers)
        rows.append((each.name, each.kind, each.place, state, str(each.running), str(each.queued), hardware))
    table(("Partition", "Kind", "Where", "State", "Running>", "Queued>", "Hardware"), rows)
    for each in found:
        if each.error:
            say(each.error if each.error.startswith("Partition ") else f"{each.name}: {each.error}", "red")


@app.command()
def setup(name: Annotated[str, typer.Argument(metavar="NAME", help="A partition with kind: ssh.")]) -> None:
    """Install numpy and ONNX Runtime on a board that lacks them."""
    from runner.cli.output import ProgressLine, settings_of
    from runner.config.home import Home
    from runner.report.terminal import say
    from runner.service.partition_states import set_up

    home, progress = Home.default(), ProgressLine()
    try:
        done = set_up(settings_of(home).partition(name), home, progress)
    finally:
        progress.clear()
    say(f'{done} "daisy doctor {name}" checks the rest.')


def doctor(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A partition. Default: all.")] = None,
    as_json: Json = False,
) -> None:
    """Check what partitions need, measure their noise, and say how to mend each fault."""
    from runner.cli.output import ProgressLine, print_json, settings_of
    from runner.config.home import Home
    from runner.report.terminal import plain, say
    from runner.results.record import FORMAT
    from runner.service.partition_states import configured
    from runner.usecases.doctor import Check, Examination, check_runner

    home, progress = Home.default(), ProgressLine()
    settings = settings_of(home)
    chosen = [settings.partition(name)] if name else configured(settings)
    parts = [("The runner", check_runner(home))]
    parts += [(f"Partition {each.name}", Examination(each, home, settings, progress).checks()) for each in chosen]
    found: list[list[Check]] = []
    for title, checks in parts:
        found.append([])
        if not as_json:
            say(title, "bold")
        for check in checks:
            progress.clear()
            found[-1].append(check)
            if not as_json:
                status = plain(f"  {check.status:8}", _COLOURS.get(check.status, "red"))
                say(plain("") + status + plain(f"{check.name:10} {check.text}"))
    if as_json:
        examined = [{"name": each.name, "checks": checks} for each, checks in zip(chosen, found[1:], strict=True)]
        print_json({"format": FORMAT, "checks": found[0], "partitions": examined})
    raise typer.Exit(int(any(check.status == "failed" for checks in found for check in checks)))


def worker(
    partition: Annotated[str, typer.Option(metavar="NAME", help="The fleet whose jobs to take.")],
    server: Annotated[
        str, typer.Option(metavar="URL", help="The service. Its token is read from DAISY_TOKEN.")
    ] = "http://127.0.0.1:8080",
    own: Annotated[
        str | None,
        typer.Option(
            "--on", metavar="NAME", help="The partition of this machine to run them on. Default: the same name."
        ),
    ] = None,
    temporal: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: as in config.yml, here or else at the service.")
    ] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Shown in reports.")] = None,
) -> None:
    """Take the jobs of a fleet, one at a time."""
    from urllib.parse import urlsplit

    from runner.addresses import is_loopback, web_address
    from runner.cli.output import ProgressLine, settings_of
    from runner.config.home import Home
    from runner.report.terminal import say
    from runner.service.fleet.routing import require_temporal

    require_temporal()
    from runner.service.fleet.worker import FleetWorker

    home, progress, url = Home.default(), ProgressLine(), urlsplit(web_address(server, "--server"))
    if url.scheme == "http" and not is_loopback(url.hostname):
        say("Without https, the token, the source and secrets cross the network readable.", "yellow", stderr=True)
    FleetWorker(home, settings_of(home), partition, own, server, temporal, name, progress.say, progress).work()
