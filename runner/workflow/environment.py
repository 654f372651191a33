"""Expanding the variables in a benchmark's `env`."""

import re
from collections.abc import Mapping

from runner.errors import InputError

MAX_VALUE_LENGTH = 100_000  # Linux refuses to start a process with a longer variable than 128 KiB.
MAX_CHAIN_LENGTH = 100

_REFERENCE = re.compile(r"\\\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)


def expand_env(env: Mapping[str, str], base: Mapping[str, str]) -> dict[str, str]:
    """Return `base` with `env` on top, and the variables in `env` expanded.

    `$NAME` is the value of that key of `env`, wherever in the map it stands. Inside the key's own value, as in `PATH:
    $PATH:bin`, it is the value in `base`. As in a shell, an unknown name is empty.
    """
    done: dict[str, str] = {}

    def value_of(name: str, open_names: tuple[str, ...]) -> str:
        if name not in env or name in open_names:
            return base.get(name, "")
        if len(open_names) > MAX_CHAIN_LENGTH:
            raise InputError(f"env.{name}: more than {MAX_CHAIN_LENGTH} variables refer to each other in a chain.")
        if name not in done:
            done[name] = _REFERENCE.sub(lambda match: replace(match, (*open_names, name)), env[name])
            if len(done[name]) > MAX_VALUE_LENGTH:
                raise InputError(f"env.{name} is over {MAX_VALUE_LENGTH:,} characters long. Use a file.")
        return done[name]

    def replace(match: re.Match[str], open_names: tuple[str, ...]) -> str:
        name = match[1] or match[2]
        return (value_of(name, open_names) or match[3] or "") if name else "$"

    return {**base, **{name: value_of(name, ()) for name in env}}
