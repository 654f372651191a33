"""Copying a site into a user's folder or a git branch, without losing any file of theirs.

A mark, which is a file there, lists the files that we wrote and what each held. Only those are ever replaced.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec

from runner.errors import DaisyError, InputError, TimedOutError, listed
from runner.files import copy_file, names_below, write_file
from runner.store.access import Access
from runner.store.git import IDENTITY, Git, GitError, answer_within
from runner.store.mirror import FETCH_SECONDS, HEADS

MARK = ".daisy-site"

Written = dict[str, set[str]]
"""The digest of each file, by its path. While a file is being replaced, it has the old digest and the new one."""
_LAST = "refs/published"
_BESIDE = (MARK, ".nojekyll", "CNAME")


def digest_of(file: Path) -> str | None:
    """Return the id that git gives this content, so that a branch is checked without reading its files."""
    if file.is_symlink() or not file.is_file():
        return None
    with file.open("rb") as opened:
        header = f"blob {file.stat().st_size}\0".encode()
        return hashlib.file_digest(opened, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()


def marked_in(content: bytes, present_digest: Callable[[str], str | None]) -> Written:
    """Read a mark. Anybody may have edited it, so a name that leads out of the site is left out.

    Version 0.1.0 wrote only names, a line each. Those files count as ours with the content that they have now.
    """
    if not content.startswith(b"{"):
        names = filter(_is_inside, content.decode(errors="replace").splitlines())
        return {name: {digest} for name in names if (digest := present_digest(name))}
    try:
        written = msgspec.json.decode(content, type=Written)
    except (msgspec.MsgspecError, UnicodeError):
        return {}
    return {name: digests for name, digests in written.items() if _is_inside(name)}


def write_mark(mark: Path, written: Written) -> None:
    write_file(mark, msgspec.json.encode(written, order="deterministic"))


def _why_not_ours(name: str, written: Written) -> str:
    return "was changed after daisy wrote it" if name in written else "was not written by daisy"


def _is_inside(name: str) -> bool:
    return not name.startswith("/") and "\0" not in name and ".." not in PurePosixPath(name).parts


@dataclass(frozen=True)
class SiteFolder:
    folder: Path
    mark: str = MARK
    remedy: str = "Move it away, or publish to another folder."

    def written(self) -> Written:
        mark = self.folder / self.mark
        return marked_in(mark.read_bytes() if mark.exists() else b"", lambda name: digest_of(self.folder / name))

    def reserve(self, written: Written, names: Iterable[str]) -> None:
        """Check that a site with these files can take the place of the `written` ones, and mark the folder."""
        self._refuse_losses([*names, *written], written)
        write_mark(self.folder / self.mark, written)

    def copy(self, site: Path, keep: Collection[str] = ()) -> None:
        """Copy `site` here and remove our other files, except those in `keep`. A refusal changes nothing."""
        old = self.written()
        names = [name for name in names_below(site) or [] if name != self.mark]
        new = {n: old[n] for n in names if len(old.get(n, ())) == 1 and _is_copy(site / n, self.folder / n)}
        due = {name: digest_of(site / name) or "" for name in names if name not in new}
        new |= {name: old[name] for name in keep if name in old} | {name: {due[name]} for name in due}
        both = old | {name: {digest, *old.get(name, ())} for name, digest in due.items()}
        stale = old.keys() - new.keys()
        self._refuse_losses([*due, *stale], old, both)
        write_mark(self.folder / self.mark, both)  # So that a crash leaves every file known.
        for name in sorted(due, key=lambda name: -name.count("/")):  # So that no list links to a page yet to come.
            source, copy = site / name, self.folder / name
            if digest_of(copy) != due[name]:
                copy_file(source, copy)
            os.utime(copy, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))
        for name in stale:
            (self.folder / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for parent in PurePosixPath(name).parents[:-1]:
                    (self.folder / parent).rmdir()
        write_mark(self.folder / self.mark, new)

    def _refuse_losses(self, names: Iterable[str], written: Written, replaceable: Written | None = None) -> None:
        for name in names:
            file = self.folder / name
            for parent in file.parents[: name.count("/") + 1]:
                if os.path.lexists(parent) and not parent.is_dir():
                    raise InputError(f"{parent} is not a folder, and daisy needs one of that name. {self.remedy}")
            if os.path.lexists(file) and digest_of(file) not in (replaceable or written).get(name, ()):
                raise InputError(f"{file} {_why_not_ours(name, written)}, and would be lost. {self.remedy}")


def _is_copy(source: Path, copy: Path) -> bool:
    """Tell by size and time, so that a large site is not read each time."""
    if not copy.is_file():
        return False
    ours, theirs = source.stat(), copy.lstat()
    return (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)


def push_site(site: Path, git_folder: Path, access: Access, branch: str, cancelled: Callable[[], bool]) -> None:
    """Make a branch hold the site. It is always one commit with no parent, so its history never grows."""
    git_folder.mkdir(parents=True, exist_ok=True)
    git = Git(git_folder, answer_within(FETCH_SECONDS, cancelled), access.variables() | IDENTITY)
    if git.maybe("check-ref-format", HEADS + branch) is None:
        raise InputError(f'"{branch}" cannot be the name of a branch. Choose one such as "gh-pages".')
    try:
        git.text("init", "--quiet", "--bare")
        _push(git, site, access.url, branch)
    except (GitError, TimedOutError) as error:
        reason = str(error).rstrip(".")
        raise DaisyError(
            f"Cannot publish to {access.url} ({reason}). Check that {branch} may be force-pushed."
        ) from None


def _push(git: Git, site: Path, url: str, branch: str) -> None:
    ref = HEADS + branch
    listing = (line.split("\t") for line in git.text("ls-remote", "--", url, ref).splitlines())
    old = next((sha for sha, name in listing if name == ref), "")
    if old and old != git.maybe("rev-parse", "--verify", "--quiet", _LAST):
        git.text("fetch", "--quiet", "--depth=1", "--no-tags", "--", url, f"+{ref}:{_LAST}")
        old = git.text("rev-parse", _LAST)
    there = _digests_in(git, old) if old else {}
    ours = marked_in(git.output("cat-file", "blob", f"{old}:{MARK}") if MARK in there else b"", there.get)
    if lost := [name for name, digest in there.items() if name not in _BESIDE and digest not in ours.get(name, ())]:
        raise InputError(
            f"On the branch {branch}, {lost[0]} {_why_not_ours(lost[0], ours)}. Choose a branch that holds nothing "
            f"else, or remove what would be lost: {listed(lost, 3)}."
        )
    write_file(site / ".nojekyll", b"")
    if "CNAME" in there:  # GitHub keeps a custom domain there.
        write_file(site / "CNAME", git.output("cat-file", "blob", f"{old}:CNAME"))
    else:
        (site / "CNAME").unlink(missing_ok=True)
    (git.folder / "index.lock").unlink(missing_ok=True)  # A crash's: our own lock keeps others out.
    files = _digests_in(git, _write_tree(git, site))
    write_mark(site / MARK, {name: {digest} for name, digest in files.items() if name not in _BESIDE})
    tree = _write_tree(git, site)
    if old and tree == git.text("rev-parse", f"{old}^{{tree}}"):
        return
    new = git.text("commit-tree", "--no-gpg-sign", "-m", "Publish the benchmark reports", tree)
    git.text("push", "--quiet", "--no-verify", f"--force-with-lease={ref}:{old}", "--", url, f"{new}:{ref}")
    git.text("update-ref", _LAST, new)
    git.text("prune", "--expire=now")


def _write_tree(git: Git, site: Path) -> str:
    git.text("--git-dir=.", f"--work-tree={site}", "-c", "core.autocrlf=false", "add", "--all", "--force")
    return git.text("write-tree")


def _digests_in(git: Git, tree: str) -> dict[str, str]:
    entries = (entry.partition("\t") for entry in git.names("ls-tree", "-rz", tree))
    return {name: head.split()[2] for head, _, name in entries}
