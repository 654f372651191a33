"""The credentials that a clone's own configuration holds, as a CI job's does, for git commands outside that clone."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from runner.addresses import is_web, split_remote, without_credentials
from runner.store.git import Git, Setting, config_variables

_PASSED_ON = r"^((http|credential)\..*|url\..*\.insteadof|core\.sshcommand|lfs\.fetch(in|ex)clude)$"
_HELPER = '!f() {{ test "$1" != get || printf "username=%s\\npassword=%s\\n" "${user}" "${password}"; }}; f'


@dataclass
class _Environment:
    settings: list[Setting] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)

    def add_login(self, url: str, scope: str) -> None:
        """Turn the user and password in a URL, if it has any, into a credential helper for `scope`."""
        if not (found := re.match(r"https?://([^/]*)@", url)):
            return
        user, _, password = map(unquote, found[1].partition(":"))
        names = {each: f"DAISY_GIT_{each.upper()}_{len(self.secrets)}" for each in ("user", "password")}
        self.secrets |= {names["user"]: user, names["password"]: password}
        # The empty helper switches off the user's own, which might store the password. A name alone may need those.
        first = (f"credential.{scope}.helper", "") if password else (f"credential.{scope}.username", user)
        self.settings += [first, (f"credential.{scope}.helper", _HELPER.format(**names))]

    def variables(self) -> dict[str, str]:
        return self.secrets | config_variables(self.settings)


def login_variables(clone: Git) -> dict[str, str]:
    """Variables that let git, in the clone, use the login in origin's URL for other repositories on that host."""
    return _with_login(clone)[0].variables()


def clone_variables(folder: Path) -> dict[str, str]:
    """Variables that give git the clone's credentials anywhere. One that names no host goes only to origin's."""
    clone = Git(folder)
    environment, origin = _with_login(clone)
    for name, value in _own_settings(clone):
        section, _, rest = name.partition(".")
        scope, _, key = rest.rpartition(".")
        if section == "url":
            base = without_credentials(scope)
            environment.add_login(scope, base)
            if base != scope and split_remote(base)[1]:  # Otherwise Git LFS would ask for the host's login.
                environment.settings.append((f"credential.{base}.usehttppath", "true"))
            environment.settings.append((f"url.{base}.{key}", value))
        elif scope or section not in ("http", "credential"):
            environment.settings.append((name, value))
        elif origin:
            environment.settings.append((f"{section}.{origin}.{key}", value))
    if origin and _has_token(environment) and not _uses_ssh(clone):
        environment.settings += over_the_web(origin)
    return environment.variables()


def over_the_web(origin: str) -> list[Setting]:
    """Settings that fetch from a host's web address what is named by its SSH address, as submodules often are."""
    host = origin.partition("://")[2].partition(":")[0]
    return [(f"url.{origin}/.insteadOf", each) for each in (f"git@{host}:", f"ssh://git@{host}/")]


def _with_login(clone: Git) -> tuple[_Environment, str | None]:
    """The login in origin's URL, and the web address of its host."""
    environment, url = _Environment(), clone.maybe("remote", "get-url", "origin") or ""
    if origin := split_remote(without_credentials(url))[0]:
        environment.add_login(url, origin)
    return environment, origin


def _own_settings(clone: Git) -> list[Setting]:
    """Those that git does not see outside the clone, included files' too. Twice the same header would be refused."""

    def listing(git: Git) -> list[str]:
        return (git.maybe("config", "-z", "--get-regexp", _PASSED_ON) or "").split("\0")[:-1]

    entries = listing(clone)
    for entry in listing(Git(clone.folder, variables={"GIT_DIR": os.devnull})):
        if entry in entries:
            entries.remove(entry)
    return [(name, value if has_value else "true") for name, has_value, value in (e.partition("\n") for e in entries)]


def _has_token(environment: _Environment) -> bool:
    headers = (value for name, value in environment.settings if name.endswith(".extraheader"))
    return bool(environment.secrets) or any(header.lower().startswith("authorization:") for header in headers)


def _uses_ssh(clone: Git) -> bool:
    """Whether the clone or one of its submodules is set up to fetch with a key."""
    urls = clone.maybe("submodule", "--quiet", "foreach", "--recursive", "git remote get-url origin") or ""
    remotes = [clone.maybe("remote", "get-url", "origin") or "", *urls.splitlines()]
    return clone.maybe("config", "core.sshCommand") is not None or not all(map(is_web, remotes))
