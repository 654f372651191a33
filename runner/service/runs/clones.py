"""Where commits are read from: a watched repository's mirror, or the user's own clone."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from runner.addresses import is_local, is_path, is_same_remote, without_credentials
from runner.errors import InputError, did_you_mean
from runner.files import as_text
from runner.results.run import Commit, Repository
from runner.store.access import Access, access_to
from runner.store.checkout import CommitSource
from runner.store.git import Git
from runner.store.store import Store
from runner.workflow.parse import workflow_paths


@dataclass(frozen=True)
class Clone:
    name: str
    git: Git
    git_folder: str
    url: str
    local_submodules: bool
    shown_as: str
    access: Access | None = None

    def source(self, sha: str) -> CommitSource:
        return CommitSource(
            git_folder=self.git_folder,
            sha=sha,
            url=self.url,
            local_submodules=self.local_submodules,
            access=self.access,
        )

    def renamed_files(self, older: str, newer: str) -> dict[str, str]:
        """Map each renamed file's old path to its new one."""
        listing = self.git.maybe("diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", older, newer)
        fields = (listing or "").split("\0")
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def commit(self, ref: str) -> Commit:
        if commit := self.git.commit(ref):
            return commit
        raise InputError(
            f'"{ref}" is not a commit, branch or tag in {self.shown_as}. Check the name, or fetch it first.'
        )


def of_mirror(store: Store, repository: Repository) -> Clone:
    git, url = store.mirror(repository).git, repository.url
    return Clone(repository.name, git, str(git.folder), url, is_local(url), repository.name, access_to(repository))


def of_clone(store: Store, root: Path) -> Clone:
    git = Git(root)
    folder = git.maybe("rev-parse", "--path-format=absolute", "--git-common-dir")
    if folder is None:
        raise InputError(f"{root} is not a git repository, so it has no commits to measure. Give the folder of one.")
    if git.maybe("rev-parse", "--show-prefix"):
        raise InputError(
            f"A commit's workflows are those at the top of its repository, and {root} is below that. Give the top."
        )
    url = without_credentials(git.origin_url() or str(root))  # Steps can read it.
    return Clone(repository_name(store, root), git, folder, url, True, str(root), Access(clone=str(root)))


def by_name_or_path(store: Store, given: str) -> Clone:
    watched = {repository.name: repository for repository in store.repositories.all()}
    if given in watched:
        with store.repository_lock(given):
            store.mirror(watched[given]).fetch()
        return of_mirror(store, watched[given])
    if not Path(given).exists():
        hint = did_you_mean(given, watched) or "."
        raise InputError(f'"{given}" is neither a watched repository nor a folder{hint} Check --repo.')
    return of_clone(store, project_root(Path(given)))


def project_root(path: Path) -> Path:
    """Return the nearest folder at or above `path` that has workflows or is the top of a repository."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the folder of a repository.")
    start = path.resolve() if path.is_dir() else path.resolve().parent
    marked = (
        f for f in (start, *start.parents) if (f / ".git").exists() or (f / "HEAD").is_file() or workflow_paths(f)
    )
    return next(marked, start)


def watched_at(watched: list[Repository], url: str) -> list[Repository]:
    """Return the repositories at `url`, in any spelling. Those with the same spelling come first."""
    found = [each for each in watched if not each.is_damaged and is_same_remote(each.url, url)]
    return sorted(found, key=lambda each: each.url != url)


def repository_name(store: Store, root: Path) -> str:
    """Name a clone. That of a watched repository shares its name, and so its storage and its pages."""
    urls = [url for _, url in Git(root).config(r"^remote\..*\.url$")]
    known = [str(root), *(str(root / os.path.expanduser(url)) if is_path(url) else url for url in urls)]
    watched = store.repositories.all()
    if matches := [each for url in known for each in watched_at(watched, url)]:
        return matches[0].name
    name = re.sub(r"[^\w.-]+", "-", as_text(root.name)).lstrip(".-")[:50] or "repository"
    return f"{name}-local" if any(repository.name == name for repository in watched) else name
