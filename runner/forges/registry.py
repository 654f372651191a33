"""The kinds of forge, and where each has its API."""

from urllib.parse import urlsplit

from msgspec.structs import replace

from runner.addresses import is_web, split_remote, web_address
from runner.errors import InputError, unknown
from runner.forges.forge import Forge
from runner.forges.gitea import Gitea
from runner.forges.github import GitHub
from runner.forges.gitlab import GitLab
from runner.forges.plain_git import PlainGit
from runner.results.record import to_json
from runner.results.run import Repository

PLAIN = "git"
KINDS: dict[str, type[GitHub] | type[GitLab]] = {
    "github": GitHub,
    "gitlab": GitLab,
    "gitea": Gitea,
    "forgejo": Gitea,
}
_HOSTED = {"https://github.com": "github", "https://gitlab.com": "gitlab", "https://codeberg.org": "forgejo"}
_open: dict[bytes, Forge] = {}


def forge_of(repository: Repository) -> Forge:
    """The same object each time, since it remembers replies for conditional requests."""
    if repository.forge == PLAIN:
        return PlainGit()
    key = to_json(replace(repository, polled=None, error=None))
    return _open.get(key) or _open.setdefault(key, _kind(repository.forge)(repository))


def locate(repository: Repository, kind: str | None) -> Repository:
    """With its forge, API and project worked out from its URL, where they were not given."""
    origin, path = split_remote(repository.url)
    guessed = _HOSTED.get(origin or "", PLAIN) if repository.token_env else PLAIN
    kind = (kind or guessed).lower()
    if kind == PLAIN:
        if repository.api_url or repository.project:
            raise InputError(f"--api-url and --project need --forge, which is one of {', '.join(KINDS)}.")
        return repository
    api_path, parts = _kind(kind).api_path, path.split("/")
    if repository.api_url:
        api = web_address(repository.api_url, "--api-url")
        api += api_path if kind != "github" and not api.endswith(api_path) else ""
    elif origin is None:
        raise InputError("A local path does not tell where the forge is. Give --api-url too.")
    elif origin == "https://github.com":
        api = "https://api.github.com"
    else:  # GitLab's groups nest, so there a longer path is not a prefix under which the forge is served.
        api = "/".join([origin, *(parts[:-2] if kind != "gitlab" and is_web(repository.url) else [])]) + api_path
    nested = path.removeprefix(urlsplit(api).path.removesuffix(api_path).strip("/") + "/")
    project = repository.project or (nested if kind == "gitlab" and origin else "/".join(parts[-2:]))
    return replace(repository, forge=kind, api_url=api, project=project.strip("/"))


def _kind(name: str) -> type[GitHub] | type[GitLab]:
    if name not in KINDS:
        raise InputError(unknown("forge", name, [*KINDS, PLAIN]))
    return KINDS[name]
