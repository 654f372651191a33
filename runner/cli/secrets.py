"""`daisy secrets`."""

import getpass
import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.options import Json, RepositoryName, open_store

if TYPE_CHECKING:
    from runner.store.secrets import Secrets

app = typer.Typer(help="What a repository's steps get as variables, and logs and results hide.", no_args_is_help=True)

Variable = Annotated[str, typer.Argument(metavar="VARIABLE", help="Such as HF_TOKEN.")]


@app.command("set")
def set_secret(name: RepositoryName, variable: Variable) -> None:
    """Store a secret. Its value is read from stdin, so that no command line or history holds it."""
    from runner.store.secrets import MAX_BYTES, check_name

    secrets = _secrets(name)
    check_name(variable)
    value = getpass.getpass("Value: ") if sys.stdin.isatty() else os.fsdecode(sys.stdin.buffer.read(MAX_BYTES + 3))
    line = value.rstrip("\r\n")
    secrets.set(variable, value if "\n" in line else line)  # A key's last line end is part of it.
    print(f"Stored {variable} for {name}.")


@app.command("list")
def list_secrets(name: RepositoryName, as_json: Json = False) -> None:
    """List their names."""
    from runner.cli.output import print_json

    names = sorted(_secrets(name).all())
    if as_json:
        print_json({"secrets": names})
    else:
        print("\n".join(names) or f'There is none. Add one with "daisy secrets set {name} VARIABLE".')


@app.command()
def remove(name: RepositoryName, variable: Variable) -> None:
    """Remove a secret."""
    _secrets(name).remove(variable)
    print(f"Removed {variable} from {name}.")


def _secrets(name: str) -> "Secrets":
    with open_store() as store:
        return store.secrets(store.repositories.get(name).name)
