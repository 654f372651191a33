"""`daisy repo`."""

from typing import Annotated

import typer

from runner.cli.options import Json, RepositoryName, open_store

app = typer.Typer(help="The watched repositories.", no_args_is_help=True)


@app.command()
def add(
    name: RepositoryName,
    url: Annotated[str, typer.Argument(metavar="URL", help="Anything git can fetch, a local path included.")],
) -> None:
    """Watch a repository."""
    from runner.report.terminal import say
    from runner.service.admin import add_repository

    with open_store() as store:
        if warning := add_repository(store, name, url):
            say(warning, "yellow", stderr=True)
        say(f'Added {name}. "daisy watch" now runs its workflows.')


@app.command("list")
def list_repositories(as_json: Json = False) -> None:
    """List the watched repositories."""
    from runner.cli.output import print_json
    from runner.report import terminal, units

    with open_store() as store:
        watched = store.repositories.all()
    if as_json:
        print_json({"repositories": watched})
    elif watched:
        rows = ((r.name, r.url, units.moment(r.polled), r.error or "") for r in watched)
        terminal.table(("Name", "URL", "Last reached", "Problem"), rows)
    else:
        terminal.say('No repository is watched. Add one with "daisy repo add NAME URL".')


@app.command()
def remove(name: RepositoryName) -> None:
    """Stop watching a repository. Its reports and its storage are kept."""
    from runner.report.terminal import say
    from runner.service.admin import remove_repository

    with open_store() as store:
        remove_repository(store, name)
    say(f"{name} is no longer watched. Its reports are kept, and adding it again brings back its storage.")
