"""Command lines for the OpenSSH client, and what its failures mean."""

import os
import shlex
from collections.abc import Sequence

from runner.config.settings import Partition
from runner.errors import DaisyError, UnreachableError
from runner.partitions.running import NOT_FOUND

FAILED = 255
"""The exit status when the client itself fails."""
CONNECT_SECONDS = 10
ALIVE_CHECKS = 4

_FIXED = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "ControlPersist=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "LogLevel=ERROR",
    f"ConnectTimeout={CONNECT_SECONDS}",
    f"ServerAliveCountMax={ALIVE_CHECKS}",
)


def address(partition: Partition) -> str:
    user, port = f"{partition.user}@" if partition.user else "", f":{partition.port}" if partition.port else ""
    return f"{user}{partition.host}{port}"


def connecting(partition: Partition, control: str, command: Sequence[str]) -> list[str]:
    """Return the command for the one real connection. The user's ~/.ssh/config applies, so jump hosts work."""
    options = [*_FIXED, f"ServerAliveInterval={max(1, int(partition.link_timeout / (ALIVE_CHECKS + 2)))}"]
    if partition.known_hosts:
        options.append(f"UserKnownHostsFile={_file(partition.known_hosts)}")
    if partition.key:
        options += [f"IdentityFile={_file(partition.key)}", "IdentitiesOnly=yes"]
    flags = [part for option in options for part in ("-o", option)]
    flags += ["-l", partition.user] if partition.user else []
    flags += ["-p", str(partition.port)] if partition.port else []
    return ["ssh", "-T", "-M", "-S", control, *flags, "--", partition.host or "", _for_shell(command)]


def sharing(control: str, *flags: str) -> list[str]:
    """Return a command that shares the connection. If that is gone, it fails instead of making another."""
    return ["ssh", "-T", "-F", os.devnull, "-o", "ProxyCommand=false", "-S", control, *flags, "board"]


def running(control: str, command: Sequence[str]) -> list[str]:
    return [*sharing(control), _for_shell(command)]


def explain(partition: Partition, status: int | None, output: str) -> DaisyError:
    """Return the error that says why connecting failed. Only an UnreachableError is worth another try."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    last, where = lines[-1][:300].rstrip(".") if lines else "no answer", f"Partition {partition.name}"
    port, file = f" -p {partition.port}" if partition.port else "", partition.known_hosts or "~/.ssh/known_hosts"
    if "IDENTIFICATION HAS CHANGED" in output:
        return DaisyError(
            f"{where}: {partition.host} shows another host key than the one in {file}. If the board was "
            "reinstalled, replace that line; otherwise somebody may be in between."
        )
    if "Host key verification failed" in output:
        return DaisyError(
            f"{where}: the host key of {partition.host} is not known. Add it with "
            f'"ssh-keyscan{port} {partition.host} >> {file}", and compare it with the board\'s own.'
        )
    if status == FAILED and ("Permission denied" in last or "Too many authentication failures" in output):
        return DaisyError(
            f'{where}: {address(partition)} refused the login. Check "user" and "key", and put the public key there '
            "with ssh-copy-id. The key must be readable by its owner alone, and have no passphrase or be in ssh-agent."
        )
    if status is None or status == FAILED or status > 128:
        return UnreachableError(
            f"{where} is unreachable, so nothing was measured: {last.removeprefix('ssh: ')}. Check that "
            f"{partition.host} is on and connected."
        )
    if status == NOT_FOUND:
        python = partition.python or "python3"
        return DaisyError(f'{where}: {partition.host} has no {python}. Install Python there, or set "python".')
    return DaisyError(f"{where}: on {partition.host}, {last}.")


def _file(path: str) -> str:
    """Quote a path for use in one of the client's options."""
    return '"' + os.path.expanduser(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _for_shell(command: Sequence[str]) -> str:
    return "exec " + " ".join(f"~/{shlex.quote(w[2:])}" if w.startswith("~/") else shlex.quote(w) for w in command)
