"""How git proves who we are. It is all in git's environment, so no URL, file or command line holds the token."""

import os
import shlex

from runner.addresses import is_web, split_remote
from runner.config.credentials import from_environment
from runner.results.record import Record
from runner.results.run import Repository

_HELPER = '!f() {{ test "$1" != get || printf "username={user}\\npassword=%s\\n" "$DAISY_GIT_TOKEN"; }}; f'


class Access(Record, kw_only=True):
    """With nothing set, git uses the user's own keys and credential helpers."""

    url: str = ""
    user: str = "x-access-token"
    token_env: str | None = None
    ssh_key: str | None = None
    anonymous: bool = False

    def variables(self) -> dict[str, str]:
        variables: dict[str, str] = {}
        settings = [("credential.helper", "")] if self.anonymous else []
        origin = split_remote(self.url)[0]
        if self.token_env and origin:
            variables["DAISY_GIT_TOKEN"] = from_environment(self.token_env)
            # The empty helper switches off the user's own, which might store the token. Other hosts never get it.
            settings += [(f"credential.{origin}.helper", each) for each in ("", _HELPER.format(user=self.user))]
            if is_web(self.url) and not self.ssh_key:  # Submodules are often named by their SSH address.
                host = origin.partition("://")[2].partition(":")[0]
                settings += [(f"url.{origin}/.insteadOf", each) for each in (f"git@{host}:", f"ssh://git@{host}/")]
        if self.ssh_key or self.anonymous:
            key = f"-i {shlex.quote(self.ssh_key)}" if self.ssh_key else "-o PubkeyAuthentication=no"
            ssh = os.environ.get("GIT_SSH_COMMAND", "ssh")
            variables["GIT_SSH_COMMAND"] = f"{ssh} {key} -o IdentitiesOnly=yes -o BatchMode=yes"
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        for number, (name, value) in enumerate(settings, start=first):
            variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        return variables | {"GIT_CONFIG_COUNT": str(first + len(settings))}


def access_to(repository: Repository) -> Access:
    access = Access(url=repository.url, token_env=repository.token_env, ssh_key=repository.ssh_key)
    if repository.forge == "gitlab":
        access.user = "oauth2"
    return access
