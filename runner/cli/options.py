"""What several commands share. It is imported for --help, so it stays light."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from runner.store.store import Store

INTERRUPTED = 130
"""The exit status after Ctrl-C."""

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else, on stdout.")]
DataFolder = Annotated[Path | None, typer.Option(metavar="DIR", help="A folder to use as /data.")]
RepositoryName = Annotated[str, typer.Argument(metavar="NAME", help="The repository's name.")]
RunId = Annotated[int, typer.Argument(metavar="RUN", help='A number from "daisy runs list".')]


def open_store(*, rebuild: bool = False) -> "Store":
    from runner.config.home import Home
    from runner.store.store import Store

    return Store(Home.default(), _warn, rebuild=rebuild)


def _warn(text: str) -> None:
    from runner.report.terminal import say

    say(text, "red", stderr=True)
