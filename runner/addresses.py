"""Reading the addresses of remotes and servers."""

import ipaddress
import os
import re
from urllib.parse import unquote, urlsplit

from runner.errors import InputError


def is_local(url: str) -> bool:
    """By git's rule: no scheme, and no colon before the first slash."""
    return url.startswith("file://") or ":" not in url.partition("/")[0]


def is_path(url: str) -> bool:
    return is_local(url) and not url.startswith("file://")


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def split_remote(url: str) -> tuple[str | None, str]:
    """The web address of a remote's host, which for SSH is a guess, and the path there without ".git"."""
    origin, path = None, url.removeprefix("file://")
    if found := re.fullmatch(r"(https?://[^/]+)(.*)", url):
        origin, path = found[1], found[2]
    elif not is_local(url) and (
        found := re.fullmatch(r"[\w+]+://(?:[^@/]*@)?(\[[^]]*]|[^:/]+)(?::\d*)?(.*)", url)
        or re.fullmatch(r"(?:[^@/]*@)?([^:/]+):(.*)", url)
    ):
        origin, path = f"https://{found[1]}", found[2]
    return origin, path.strip("/").removesuffix(".git").strip("/")


def is_same_remote(one: str, other: str) -> bool:
    """Whether two addresses spell one repository. Scheme, user, port, case and ".git" make no difference."""
    return _place_of(one) == _place_of(other)


def _place_of(url: str) -> tuple[str, str]:
    if is_local(url):
        path = os.path.realpath(os.path.expanduser(url) if is_path(url) else unquote(url.removeprefix("file://")))
        return "", os.path.realpath(path if os.path.exists(path) else f"{path}.git").removesuffix("/.git")
    origin, path = split_remote(unquote(url).lower())
    return re.sub(r"^https?://(.*@)?(www\.)?|:\d*$", "", origin or ""), re.sub("/+", "/", path)


def refuse_credentials(url: str, remedy: str) -> None:
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", url):
        raise InputError(f"The URL holds a user name or a token, which would end up on disk and in logs. {remedy}")


def without_credentials(url: str) -> str:
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)


def web_address(url: str, what: str) -> str:
    """`url` without a final slash, if it is one that can be requested."""
    try:
        parts = urlsplit(url)
        valid = is_web(url) and parts.hostname and parts.port != 0 and not re.search(r"[\s?#]", url)
    except ValueError:
        valid = False
    refuse_credentials(url, "Leave that part out.")
    if not valid:
        raise InputError(f'{what}: "{url}" is not a web address. Write one such as https://example.com/path.')
    return url.rstrip("/")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
