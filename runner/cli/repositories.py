"""`daisy repo`."""

from typing import Annotated

import typer

from runner.cli.options import Json, RepositoryName, open_store

app = typer.Typer(help="The watched repositories.", no_args_is_help=True)


@app.command()
def add(
    name: RepositoryName,
    url: Annotated[str, typer.Argument(metavar="URL", help="Anything git can fetch, a local path included.")],
    forge: Annotated[
        str | None, typer.Option(metavar="KIND", help="github, gitlab, gitea or forgejo; git for no API.")
    ] = None,
    api_url: Annotated[str | None, typer.Option(metavar="URL", help="Default: worked out from the URL.")] = None,
    project: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="Default: as in the URL.")] = None,
    token_env: Annotated[
        str | None, typer.Option(metavar="VAR", help="The variable with the token for the API and for HTTPS.")
    ] = None,
    secret_env: Annotated[
        str | None, typer.Option(metavar="VAR", help="The variable with the webhook's secret.")
    ] = None,
    ssh_key: Annotated[str | None, typer.Option(metavar="FILE", help="A private key to fetch with.")] = None,
) -> None:
    """Watch a repository. Adding it again replaces its options."""
    from runner.report.terminal import say
    from runner.results.run import Repository
    from runner.service.runs.admin import add_repository

    given = Repository(
        name=name,
        url=url,
        api_url=api_url,
        project=project,
        token_env=token_env,
        secret_env=secret_env,
        ssh_key=ssh_key,
    )
    with open_store() as store:
        for warning in add_repository(store, given, forge):
            say(warning, "yellow", stderr=True)
        has_api = store.repositories.get(name).api_url is not None
    if token_env and not has_api:
        say("Without --forge, no status or comment is posted.", "yellow", stderr=True)
    hook = f" Its webhook goes to /hooks/{name}." if secret_env else ""
    say(f'Added {name}. "daisy watch" or "daisy serve" now runs its workflows.{hook}')


@app.command("list")
def list_repositories(as_json: Json = False) -> None:
    """List the watched repositories."""
    from msgspec.structs import asdict

    from runner.cli.output import print_json
    from runner.report import terminal, units

    with open_store() as store:
        watched, hooks, unsent = store.repositories.all(), store.repositories.last_webhooks(), store.outbox.waiting()
    if as_json:
        counts = {name: count for name, (count, _) in unsent.items()}
        more = ({"last_webhook": hooks.get(r.name), "unsent": counts.get(r.name, 0)} for r in watched)
        print_json({"repositories": [asdict(r) | extra for r, extra in zip(watched, more, strict=True)]})
    elif watched:
        rows = ((r.name, r.url, r.forge, units.moment(r.polled), units.moment(hooks.get(r.name))) for r in watched)
        terminal.table(("Name", "URL", "Forge", "Last reached", "Last webhook"), rows)
        for error in filter(None, (repository.error for repository in watched)):
            terminal.say(error, "red")
        for name, (count, why) in unsent.items():
            terminal.say(f"{name}: {units.count(count, 'message')} not sent yet. {why or ''}", "yellow")
    else:
        terminal.say('No repository is watched. Add one with "daisy repo add NAME URL".')


@app.command()
def remove(name: RepositoryName) -> None:
    """Stop watching a repository. Its reports and its storage are kept; its secrets and caches are not."""
    from runner.cli.output import settings_of
    from runner.report.terminal import say
    from runner.service.runs.admin import remove_repository

    with open_store() as store:
        if not remove_repository(store, settings_of(store.home), name):
            say("The forge could not be told everything, so some statuses may stay pending.", "yellow", stderr=True)
    say(f"{name} is no longer watched. Its reports are kept, and adding it again brings back its storage.")
