"""Fetching a fork's submodules, so that our credentials reach only repositories that the target itself names.

Otherwise a fork could have any private repository checked out for its steps to read. It need not change `.gitmodules`
for that: it can point a submodule at a commit that has another. So the rule is applied again at every level.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from runner.store.git import Git

_GITLINK = "160000"


@dataclass(frozen=True)
class Trusted:
    """The target's own commit of a repository."""

    git: Git
    sha: str


@dataclass(frozen=True)
class Fetched:
    git: Git
    """With the credentials that its Git LFS files may get, or with none."""
    was_anonymous: bool


def fetch_submodules(
    git: Git, trusted: Trusted | None, anonymous: Git, update: Callable[[Git, str, bool], None]
) -> Iterator[Fetched]:
    """Yield this repository and each submodule below it. `git` has the credentials, and `anonymous` has none.

    `update` fetches one submodule by its path, and is told whether that is trusted.
    """
    anonymous = replace(anonymous, folder=git.folder)
    ours = _lfs_settings(git, "HEAD")
    keeps_lfs = trusted is not None and ours in ("", _lfs_settings(trusted.git, trusted.sha))
    yield Fetched(git if keeps_lfs else anonymous, was_anonymous=not keeps_lfs)
    known = _submodules(trusted.git, trusted.sha) if trusted else {}
    commits = {url: sha for sha, urls in known.values() for url in urls}
    for path, (_, urls) in _submodules(git, "HEAD").items():
        sha = commits[min(urls)] if urls and urls <= commits.keys() else None
        update(git if sha else anonymous, path, sha is not None)
        inner = replace(git, folder=git.folder / path)
        if (inner.folder / ".git").exists():
            yield from fetch_submodules(inner, Trusted(inner, sha) if sha else None, anonymous, update)


def _lfs_settings(git: Git, sha: str) -> str | None:
    return git.maybe("ls-tree", sha, "--", ".lfsconfig")


def _submodules(git: Git, sha: str) -> dict[str, tuple[str, set[str]]]:
    """By path: its commit, and every URL that `.gitmodules` gives it. With more than one, git might take either."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    listing = git.maybe(
        "config", "-z", "--no-includes", "--blob", f"{sha}:.gitmodules", "--get-regexp", r"^submodule\."
    )
    for entry in (listing or "").split("\0")[:-1]:
        key, _, value = entry.partition("\n")
        name, _, field = key.rpartition(".")
        values[name, field].add(value)
    urls: dict[str, set[str]] = defaultdict(set)
    for (name, field), paths in values.items():
        for path in paths if field == "path" else ():
            urls[path] |= values.get((name, "url"), set())
    entries = git.text("ls-tree", "-r", "-z", sha).split("\0")[:-1] if urls else []
    links = (entry.split("\t", 1) for entry in entries if entry.startswith(_GITLINK))
    return {path: (details.split()[2], urls[path]) for details, path in links}
