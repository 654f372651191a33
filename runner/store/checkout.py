"""Putting a commit's files, or a working tree's, into a job's folder."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from runner.deadline import Deadline
from runner.errors import DaisyError
from runner.files import as_text, remove_tree
from runner.probe.host.file_cache import Entry, build_tree
from runner.probe.host.lock import holding
from runner.results.record import Record
from runner.store.access import Access
from runner.store.git import Git, GitError

_GITLINK = "160000"


class CommitSource(Record, tag=True, kw_only=True):
    git_folder: str
    sha: str
    url: str
    """Where submodules and LFS objects are looked for."""
    local_submodules: bool
    """Whether a submodule may be a path on this machine. For a remote's commits, that would expose its files."""
    access: Access | None = None
    fork_of: str | None = None
    """For a fork's commit, the target's: only what that names is fetched with `access`."""


class WorkingTree(Record, tag=True, kw_only=True):
    folder: str
    ignored: list[str] = []
    """Files and folders to take although git ignores them."""


class HashedTree(Record, tag="ShelvedTree", kw_only=True):
    """A checkout that was made on another machine, named by its files' hashes."""

    entries: list[Entry]
    notes: list[str]
    file_cache: str = ""
    """Where those files are here, and those of /data."""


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


Source = CommitSource | WorkingTree | HashedTree
ANONYMOUS = "This fork names other submodules or LFS servers, so those were fetched without credentials."
_EXTERNAL_DATA = (".bin", ".data", ".weights", "_data")
_POINTER, _MAX_POINTER_BYTES = b"version https://git-lfs", 1024
_PATHS_PER_COMMAND = 200
# With no folder for hooks, Git LFS installs none in the user's clone.
_WITH_LFS = ("filter.lfs.process=git-lfs filter-process", "filter.lfs.required=true", f"core.hooksPath={os.devnull}")


def check_out(source: Source, folder: Path, deadline: Deadline, *, leave_out: Path, travels: bool = False) -> list[str]:
    """Put a source's files into a folder, and return notes. They are copies, so steps cannot harm the source.

    In one that `travels` by hash, each of git's objects is a file of its own: a pack differs for every commit.
    """
    if isinstance(source, HashedTree):
        build_tree(source.file_cache, str(folder), source.entries)
        return source.notes
    git = Git(folder, deadline, settings=(f"fetch.unpackLimit={2**31 - 1}",) if travels else ())
    if isinstance(source, WorkingTree):
        return _copy_working_tree(source, git, leave_out)
    _check_out_commit(git, source.git_folder, source.sha, source.url)
    git = replace(git, variables=source.access.variables() if source.access else {})
    if source.fork_of:
        return _fetch_for_fork(git, source, Trusted(Git(Path(source.git_folder)), source.fork_of))
    if (folder / ".gitmodules").exists():
        if source.local_submodules:
            _take_unpushed_submodules(git, Path(source.git_folder))
        _update_submodules(git, source.local_submodules, "--recursive")
    for name in _repositories(git):
        _fetch_large_files(replace(git, folder=git.folder / name), source)
    return []


def _fetch_for_fork(git: Git, source: CommitSource, target: Trusted) -> list[str]:
    def update(parent: Git, path: str, is_trusted: bool) -> None:
        _update_submodules(parent, is_trusted and source.local_submodules, "--", f":(literal){path}")

    anonymous = replace(git, variables=Access(anonymous=True).variables())
    parts = list(fetch_submodules(git, target, anonymous, update))
    for part in parts:
        _fetch_large_files(part.git, source)
    return [ANONYMOUS] * any(part.was_anonymous for part in parts)


def _update_submodules(git: Git, may_be_local: bool, *which: str) -> None:
    rule = f"protocol.file.allow={'always' if may_be_local else 'never'}"
    _step("fetch the submodules", git, "-c", rule, "submodule", "--quiet", "update", "--init", *which)


def working_files(folder: Path) -> Iterator[str]:
    """Yield the files that git tracks or would add, also in submodules; all files, where there is no repository."""
    git = Git(folder)
    if git.maybe("rev-parse", "--git-dir") is None or git.maybe("check-ignore", ".") is not None:
        yield from (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or path.is_file())
        return
    for name in dict.fromkeys(git.names("ls-files", "-z", "--cached", "--others", "--exclude-standard")):
        path = folder / name
        if path.is_symlink() or path.is_file():
            yield name
        elif (path / ".git").exists():
            yield from (os.path.join(name, inner) for inner in working_files(path))


def _step(what: str, git: Git, *arguments: str) -> None:
    try:
        git.text(*arguments)
    except GitError as error:
        raise DaisyError(f"Could not {what}: {error}") from None


def _fetch(git: Git, origin: str, sha: str) -> None:
    options = ("--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules")
    _step("check out the commit", git, "-c", "protocol.version=2", "fetch", *options, "--", origin, sha)


def _check_out_commit(git: Git, git_folder: str, sha: str, url: str) -> None:
    _step("check out the commit", git, "init", "--quiet")
    _fetch(git, git_folder, sha)
    _step("check out the commit", git, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    git.text("remote", "add", "origin", "--", url)


def _take_unpushed_submodules(git: Git, git_folder: Path) -> None:
    """Check out from the clone's own copies the submodules whose remotes lack the commit. Updating leaves them be."""
    for key, path in git.config(r"^submodule\..*\.path$", "--file", ".gitmodules"):
        name = key.removeprefix("submodule.").removesuffix(".path")
        sha = git.maybe("rev-parse", "--quiet", "--verify", f"HEAD:{path}")
        if sha and (copy := _copy_with_unpushed(git, git_folder, name, sha)):
            _step("fetch the submodules", git, "submodule", "--quiet", "init", "--", path)
            part = replace(git, folder=git.folder / path)
            _check_out_commit(part, str(copy.folder), sha, git.text("config", f"submodule.{name}.url"))
            _take_unpushed_submodules(part, copy.folder)


def _copy_with_unpushed(git: Git, git_folder: Path, submodule: str, sha: str) -> Git | None:
    """Find a submodule's copy that has a commit which was never pushed. Each linked worktree has its own copy."""
    for folder in (git_folder, *sorted(git_folder.glob("worktrees/*"))):
        copy = replace(git, folder=folder / "modules" / submodule)
        if copy.maybe("for-each-ref", "--count=1", "--contains", sha, "refs/remotes/") == "":
            return copy
    return None


def _repositories(git: Git) -> list[str]:
    """List the folder itself and the submodules that are checked out in it."""
    found = git.maybe("submodule", "--quiet", "foreach", "--recursive", 'echo "$displaypath"') or ""
    return [".", *(name for name in found.splitlines() if not name.startswith("../"))]


def _pointers(git: Git) -> list[str]:
    """List the Git LFS files that are only pointers. Raise if git-lfs is missing: a pointer must not be measured."""

    def is_pointer(file: Path) -> bool:
        is_small = file.is_file() and not file.is_symlink() and file.stat().st_size < _MAX_POINTER_BYTES
        return is_small and file.read_bytes().startswith(_POINTER)

    tracked = dict.fromkeys(git.names("ls-files", "-z", ":(attr:filter=lfs)"))
    pointers = [name for name in tracked if is_pointer(git.folder / name)]
    if pointers and git.maybe("lfs", "version") is None:
        raise DaisyError(
            f"{as_text(pointers[0])} is in Git LFS, and git-lfs is not installed. Install it, for example "
            '"sudo apt-get install git-lfs".'
        )
    return pointers


def _fetch_large_files(git: Git, source: CommitSource) -> None:
    if not _pointers(git):
        return
    git.text("lfs", "install", "--local", "--skip-repo")
    # The source keeps the downloads. Setting lfs.storage instead would also redirect a local remote's.
    cache, link = Path(source.git_folder, "lfs"), Path(git.text("rev-parse", "--absolute-git-dir"), "lfs")
    cache.mkdir(exist_ok=True)
    remove_tree(link)
    link.symlink_to(cache)
    with holding(cache):
        _step("fetch the Git LFS files", git, "lfs", "pull")
    link.unlink()


def _replace_pointers(clone: Git, copy: Path) -> None:
    """Put the real files into the copy of a working tree that was checked out without Git LFS, as in most CI jobs."""
    if clone.maybe("rev-parse", "--is-inside-work-tree") != "true":
        return
    for name in _repositories(clone):
        part = Git(clone.folder / name, clone.deadline, {"GIT_LFS_SKIP_SMUDGE": "0"}, _WITH_LFS)
        pointers = _pointers(part)
        # git puts the prefix before paths from the repository's top, which a working tree may lie below.
        below = part.text("rev-parse", "--show-prefix")
        with tempfile.TemporaryDirectory(dir=copy.parent) as fetched:
            for start in range(0, len(pointers), _PATHS_PER_COMMAND):
                paths = pointers[start : start + _PATHS_PER_COMMAND]
                _step("fetch the Git LFS files", part, "checkout-index", f"--prefix={fetched}/", "--", *paths)
            for path in pointers:
                Path(fetched, below, path).replace(copy / name / path)


def _copy_working_tree(source: WorkingTree, git: Git, leave_out: Path) -> list[str]:
    root = Path(source.folder)
    names = [name for name in working_files(root) if not (root / name).is_relative_to(leave_out)]
    beside = [str(path.relative_to(root)) for name in source.ignored for path in _with_external_data(root / name)]
    for name in dict.fromkeys([*names, *beside]):
        if git.deadline:
            git.deadline.check()
        (git.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(root / name, git.folder / name, follow_symlinks=False)
    if (root / ".git").exists() and (head := Git(root).commit("HEAD")):
        git.text("init", "--quiet")
        _fetch(git, str(root), head.sha)
        git.text("reset", "--quiet", "FETCH_HEAD")
    _replace_pointers(Git(root, git.deadline), git.folder)
    return [f"{name} is ignored by git: it is here, but a pushed commit will not have it." for name in source.ignored]


def _with_external_data(path: Path) -> list[Path]:
    """List a folder's files, or a file and those that may be its external data."""
    if path.is_dir():
        return [inner for inner in path.rglob("*") if inner.is_file()]
    files = (other for other in path.parent.iterdir() if other.is_file())
    return [other for other in files if other.name.startswith(path.stem) or other.name.endswith(_EXTERNAL_DATA)]


def fetch_submodules(
    git: Git, trusted: Trusted | None, anonymous: Git, update: Callable[[Git, str, bool], None]
) -> Iterator[Fetched]:
    """Fetch a fork's submodules, with credentials only for those that the target names. Yield each repository.

    Otherwise a fork could have any private repository checked out for its steps to read. It need not even change
    `.gitmodules`: it can point a submodule at a commit that has another. So the rule is applied at every level.

    `git` has the credentials, `anonymous` none. `update` fetches one submodule by path, and is told if it is trusted.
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
    """Map each submodule's path to its commit and all its URLs in `.gitmodules`. Of several, git might take any."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for key, value in git.config(r"^submodule\.", "--no-includes", "--blob", f"{sha}:.gitmodules"):
        name, _, field = key.rpartition(".")
        values[name, field].add(value)
    urls: dict[str, set[str]] = defaultdict(set)
    for (name, field), paths in values.items():
        for path in paths if field == "path" else ():
            urls[path] |= values.get((name, "url"), set())
    entries = git.text("ls-tree", "-r", "-z", sha).split("\0")[:-1] if urls else []
    links = (entry.split("\t", 1) for entry in entries if entry.startswith(_GITLINK))
    return {path: (details.split()[2], urls[path]) for details, path in links}
