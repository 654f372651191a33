"""Git's credentials: a watched repository's token or key, or the login that a clone holds, as a CI job's does.

They are passed in git's environment only, so no URL, file or command line holds a token.
"""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from runner.addresses import is_web, split_remote, without_credentials
from runner.config.credentials import from_environment
from runner.forges.registry import git_user
from runner.results.record import Record
from runner.results.run import Repository
from runner.store.git import Git, Setting, config_variables

_PASSED_ON = r"^((http|credential)\..*|url\..*\.insteadof|core\.sshcommand|lfs\.fetch(in|ex)clude)$"
_HELPER = '!f() {{ test "$1" != get || printf "username=%s\\npassword=%s\\n" "${user}" "${password}"; }}; f'


class Access(Record, kw_only=True):
    """How git logs in to a remote. With nothing set, it uses the user's own keys and credential helpers."""

    url: str = ""
    user: str = ""
    token_env: str | None = None
    ssh_key: str | None = None
    anonymous: bool = False
    clone: str | None = None
    """A folder whose own credentials are used instead. They are read when needed, so no record holds them."""

    def variables(self) -> dict[str, str]:
        if self.clone:
            return _clone_variables(Path(self.clone))
        variables: dict[str, str] = {}
        environment = _Environment()
        if self.anonymous:  # The user's ~/.netrc and git settings may hold logins too.
            variables = dict.fromkeys(("HOME", "XDG_CONFIG_HOME"), "/nonexistent") | {"GIT_CONFIG_GLOBAL": os.devnull}
            variables |= {"GIT_ASKPASS": "", "NETRC": os.devnull}
            environment.settings = [("credential.helper", ""), ("http.extraheader", "")]
        origin = split_remote(self.url)[0]
        if self.token_env and origin:
            environment.add_helper(origin, self.user, from_environment(self.token_env))
            if is_web(self.url) and not self.ssh_key:
                environment.settings += _over_the_web(origin)
        if self.ssh_key or self.anonymous:
            key = f"-i {shlex.quote(self.ssh_key)}" if self.ssh_key else "-o PubkeyAuthentication=no"
            ssh = os.environ.get("GIT_SSH_COMMAND", "ssh")
            variables["GIT_SSH_COMMAND"] = f"{ssh} {key} -o IdentitiesOnly=yes -o BatchMode=yes"
        return variables | environment.variables()


def access_to(repository: Repository) -> Access:
    user = git_user(repository)
    return Access(url=repository.url, user=user, token_env=repository.token_env, ssh_key=repository.ssh_key)


@dataclass
class _Environment:
    settings: list[Setting] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)

    def add_login(self, url: str, scope: str) -> None:
        """Turn the user and password in a URL, if it has any, into a credential helper for `scope`."""
        if found := re.match(r"https?://([^/]*)@", url):
            user, _, password = map(unquote, found[1].partition(":"))
            self.add_helper(scope, user, password)

    def add_helper(self, scope: str, user: str, password: str) -> None:
        """Add a credential helper that gives this login to the addresses below `scope`, and to no other."""
        names = {each: f"DAISY_GIT_{each.upper()}_{len(self.secrets)}" for each in ("user", "password")}
        self.secrets |= {names["user"]: user, names["password"]: password}
        # The empty helper switches off the user's own, which might store the password. A name alone may need those.
        first = (f"credential.{scope}.helper", "") if password else (f"credential.{scope}.username", user)
        self.settings += [first, (f"credential.{scope}.helper", _HELPER.format(**names))]

    def variables(self) -> dict[str, str]:
        return self.secrets | config_variables(self.settings)


def login_variables(clone: Git) -> dict[str, str]:
    """Return variables that let git, in the clone, use the login in origin's URL for that host's other repositories."""
    return _with_login(clone)[0].variables()


def _clone_variables(folder: Path) -> dict[str, str]:
    """Return variables that give git a clone's credentials anywhere. One that names no host goes only to origin's."""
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
        environment.settings += _over_the_web(origin)
    return environment.variables()


def _over_the_web(origin: str) -> list[Setting]:
    """Return settings that fetch a host's SSH addresses, which submodules often have, from its web address."""
    host = origin.partition("://")[2].partition(":")[0]
    return [(f"url.{origin}/.insteadOf", each) for each in (f"git@{host}:", f"ssh://git@{host}/")]


def _with_login(clone: Git) -> tuple[_Environment, str | None]:
    """Return the login in origin's URL, and the web address of its host."""
    environment, url = _Environment(), clone.origin_url()
    if origin := split_remote(without_credentials(url))[0]:
        environment.add_login(url, origin)
    return environment, origin


def _own_settings(clone: Git) -> list[Setting]:
    """Return the settings that only the clone has. Global ones are left out, as a header sent twice is refused."""

    entries = clone.config(_PASSED_ON)
    for entry in Git(clone.folder, variables={"GIT_DIR": os.devnull}).config(_PASSED_ON):
        if entry in entries:
            entries.remove(entry)
    return entries


def _has_token(environment: _Environment) -> bool:
    headers = (value for name, value in environment.settings if name.endswith(".extraheader"))
    return bool(environment.secrets) or any(header.lower().startswith("authorization:") for header in headers)


def _uses_ssh(clone: Git) -> bool:
    """Whether the clone or one of its submodules is set up to fetch with a key."""
    urls = clone.maybe("submodule", "--quiet", "foreach", "--recursive", "git remote get-url origin") or ""
    remotes = [clone.origin_url(), *urls.splitlines()]
    return clone.maybe("config", "core.sshCommand") is not None or not all(map(is_web, remotes))
