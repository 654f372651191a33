"""Making a git branch hold the site. It is always one commit with no parent, so its history never grows."""

from collections.abc import Callable
from pathlib import Path

from runner.errors import DaisyError, InputError, TimedOutError, listed
from runner.files import write_file
from runner.store.access import Access
from runner.store.git import Git, GitError, answer_within
from runner.store.mirror import FETCH_SECONDS, HEADS
from runner.store.site_mark import MARK, marked_in, why_not_ours, write_mark

_LAST = "refs/published"
_BESIDE = (MARK, ".nojekyll", "CNAME")
_AUTHOR = {"NAME": "daisy-runner", "EMAIL": "daisy-runner@localhost"}


def push_site(site: Path, git_folder: Path, access: Access, branch: str, cancelled: Callable[[], bool]) -> None:
    git_folder.mkdir(parents=True, exist_ok=True)
    who = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _AUTHOR.items()}
    git = Git(git_folder, answer_within(FETCH_SECONDS, cancelled), access.variables() | who)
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
            f"On the branch {branch}, {lost[0]} {why_not_ours(lost[0], ours)}. Choose a branch that holds nothing "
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
