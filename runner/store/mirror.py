"""The bare copy of a watched repository."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runner.files import remove_tree
from runner.locks import locked
from runner.results.run import Event
from runner.store.access import Access
from runner.store.git import Git, answer_within

LIST_SECONDS = 60
FETCH_SECONDS = 1800
HEADS = "refs/heads/"
_WATCHED = (f"{HEADS}*", "refs/tags/*", "refs/pull/*/head", "refs/merge-requests/*/head")
_IS_WATCHED = re.compile("|".join(each.replace("*", ".*") for each in _WATCHED)).fullmatch

Refs = dict[str, str]


@dataclass(frozen=True)
class Remote:
    refs: Refs
    """An annotated tag gives what it points at."""
    default_branch: str | None


class Mirror:
    def __init__(self, folder: Path, access: Access) -> None:
        self.git = Git(folder)
        self.url = access.url
        self.left_out: str | None = None
        """A ref that is neither listed nor fetched."""
        self.cancelled: Callable[[], bool] = lambda: False
        self._access = access

    def look(self) -> Remote:
        """Ask the remote for its refs, without fetching."""
        listing = self._online(LIST_SECONDS).text("ls-remote", "--symref", "--", self.url)
        refs = self._parse(listing)
        head = listing.split()[1] if listing.startswith("ref: ") else ""
        # A bare repository's HEAD often names a branch that was never pushed.
        candidates = (head, f"{HEADS}main", f"{HEADS}master", *sorted(refs))
        default = next((ref for ref in candidates if ref in refs and ref.startswith(HEADS)), None)
        return Remote(refs, default and default.removeprefix(HEADS))

    def fetch(self) -> Refs:
        specs = [f"+{pattern}:{pattern}" for pattern in _WATCHED] + ([f"^{self.left_out}"] if self.left_out else [])
        options = ("--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "--update-shallow")
        git, folder = self._online(FETCH_SECONDS), self.git.folder
        with locked(folder / "daisy-fetching", shared=False, while_waiting=self.cancelled):
            for file in (*folder.glob("*.lock"), *folder.glob("refs/**/*.lock")):
                file.unlink(missing_ok=True)  # Of a fetch that was cut off. It would stop every later one.
            git.text("fetch", *options, "--", self.url, *specs)
            if not (folder / "packed-refs").exists():
                git.text("pack-refs", "--all")  # Thousands are far quicker to read from one file.
        return self._parse(self.git.maybe("show-ref", "--dereference") or "")

    def on_a_branch(self, sha: str) -> bool:
        return bool(self.git.maybe("for-each-ref", "--count=1", "--contains", sha, HEADS))

    def is_merged(self, sha: str, branch: str) -> bool:
        return self.git.is_ancestor(sha, HEADS + branch)

    def not_on(self, branch: str, shas: list[str]) -> set[str]:
        """Those of these commits that a force push took off the branch; none if the branch itself is gone."""
        if not (self.git.folder / "HEAD").exists() or self.git.maybe("show-ref", "--verify", HEADS + branch) is None:
            return set()
        listing = self.git.maybe("rev-list", "--ignore-missing", *shas, "--not", HEADS + branch, "--") or ""
        return set(listing.split()) & set(shas)

    def changed_files(self, event: Event, default_branch: str | None) -> list[str] | None:
        """None when there is nothing to compare with."""
        sha = event.commit.sha
        base = event.before if event.kind == "push" else None
        branch = event.target or default_branch
        if base is None and branch and event.ref != HEADS + branch:
            base = self.git.maybe("merge-base", HEADS + branch, sha)
        changed = base and self.git.maybe("diff-tree", "-r", "-z", "--name-only", "--no-renames", base, sha)
        return None if changed is None else changed.split("\0")[:-1]

    def _online(self, seconds: float) -> Git:
        folder = self.git.folder
        with locked(folder.parent / ".making", shared=False):
            if not all((folder / name).exists() for name in ("HEAD", "config", "objects", "refs")):
                self._make()
        return Git(folder, answer_within(seconds, self.cancelled), self._access.variables())

    def _make(self) -> None:
        """Beside its place, so that a crash leaves none that is half made."""
        new = Git(self.git.folder.with_name(f".{os.urandom(6).hex()}.partial"))
        new.folder.mkdir()
        new.text("init", "--quiet", "--bare")
        # A commit that a force push dropped may still be queued, or be another's base.
        new.text("config", "gc.pruneExpire", "never")
        new.text("config", "gc.autoDetach", "false")
        remove_tree(self.git.folder)
        new.folder.rename(self.git.folder)

    def _parse(self, listing: str) -> Refs:
        refs = {}
        for line in listing.splitlines():
            sha, _, name = line.replace("\t", " ").partition(" ")
            name = name.removesuffix("^{}")
            if _IS_WATCHED(name) and sha != "ref:" and name != self.left_out:
                refs[name] = sha
        return refs
