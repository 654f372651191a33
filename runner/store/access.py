"""How git proves who we are. It is all in git's environment, so no URL, file or command line holds the token."""

import os
import shlex
from pathlib import Path

from runner.addresses import is_web, split_remote
from runner.config.credentials import from_environment
from runner.forges.registry import git_user
from runner.results.record import Record
from runner.results.run import Repository
from runner.store.clone_access import clone_variables, over_the_web
from runner.store.git import config_variables

_HELPER = '!f() {{ test "$1" != get || printf "username={user}\\npassword=%s\\n" "$DAISY_GIT_TOKEN"; }}; f'


class Access(Record, kw_only=True):
    """With nothing set, git uses the user's own keys and credential helpers."""

    url: str = ""
    user: str = ""
    token_env: str | None = None
    ssh_key: str | None = None
    anonymous: bool = False
    clone: str | None = None
    """A folder whose own credentials are used instead. They are read when needed, so no record holds them."""

    def variables(self) -> dict[str, str]:
        if self.clone:
            return clone_variables(Path(self.clone))
        variables: dict[str, str] = {}
        settings = []
        if self.anonymous:  # The user's ~/.netrc and git settings may hold logins too.
            variables = dict.fromkeys(("HOME", "XDG_CONFIG_HOME"), "/nonexistent") | {"GIT_CONFIG_GLOBAL": os.devnull}
            variables |= {"GIT_ASKPASS": "", "NETRC": os.devnull}
            settings = [("credential.helper", ""), ("http.extraheader", "")]
        origin = split_remote(self.url)[0]
        if self.token_env and origin:
            variables["DAISY_GIT_TOKEN"] = from_environment(self.token_env)
            # The empty helper switches off the user's own, which might store the token. Other hosts never get it.
            settings += [(f"credential.{origin}.helper", each) for each in ("", _HELPER.format(user=self.user))]
            if is_web(self.url) and not self.ssh_key:
                settings += over_the_web(origin)
        if self.ssh_key or self.anonymous:
            key = f"-i {shlex.quote(self.ssh_key)}" if self.ssh_key else "-o PubkeyAuthentication=no"
            ssh = os.environ.get("GIT_SSH_COMMAND", "ssh")
            variables["GIT_SSH_COMMAND"] = f"{ssh} {key} -o IdentitiesOnly=yes -o BatchMode=yes"
        return variables | config_variables(settings)


def access_to(repository: Repository) -> Access:
    user = git_user(repository)
    return Access(url=repository.url, user=user, token_env=repository.token_env, ssh_key=repository.ssh_key)
