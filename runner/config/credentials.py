"""Tokens and webhook secrets. They are only ever in the runner's environment; what is stored is a variable's name."""

import os
from collections.abc import Iterable, Sequence

from runner.config.home import Home
from runner.config.settings import Settings
from runner.errors import DaisyError
from runner.results.run import Repository


def from_environment(variable: str) -> str:
    """Return a variable's value, without the line end that a value read from a file often has."""
    if value := os.environ.get(variable, "").strip():
        return value
    raise DaisyError(f"The variable {variable} is not set. Set it in the environment that daisy runs in.")


def has_tokens(home: Home, settings: Settings, repositories: Sequence[Repository]) -> bool:
    """Return whether a watcher of this home holds a token, password, key or secret that some steps must not have."""
    return (
        any(each.token_env or each.secret_env or each.ssh_key for each in repositories)
        or any(each.is_damaged for each in repositories)  # Its record may have named one.
        or any(file.exists() for file in (home.token, home.worker_token))
        or any(each.key or each.farm for each in settings.partitions.values())
        or bool(settings.fleet and (settings.fleet.api_key_env or settings.fleet.key))
        or bool(settings.notify_url)
        or (len(repositories) > 1 and any(home.secrets.glob("*.json")))
    )


def key_files(settings: Settings, more: Iterable[str]) -> list[str]:
    """Return the real paths of the private keys that config.yml names, and of `more`."""
    named = [*(each.key for each in settings.partitions.values()), settings.fleet and settings.fleet.key, *more]
    return [os.path.realpath(os.path.expanduser(path)) for path in named if path]
