"""Running git, and reading commits with it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from runner.deadline import POLL_SECONDS, Deadline
from runner.errors import DaisyError
from runner.results.run import Commit

# Set when we are called from a hook; they would point every command at the hook's repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH")
_SETTINGS = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
MAX_MESSAGE_CHARACTERS = 4000
_WHO = {"NAME": "daisy-runner", "EMAIL": "daisy-runner@localhost"}
IDENTITY = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _WHO.items()}
"""The variables that name the author of our own commits."""
# Ends git and its helpers when standard input closes, as it does if we are killed. Told to stop, git removes its locks.
_WITH_LIFELINE = (
    'exec 3<&0 </dev/null; { read -r _ <&3; kill -s TERM 0; } >/dev/null 2>&1 & "$@" 3<&-; status=$?; '
    "kill $!; wait $! 2>/dev/null; exit $status"
)

Setting = tuple[str, str]


class GitError(DaisyError):
    """A git command failed. The message is git's own."""


@dataclass(frozen=True)
class Git:
    folder: Path
    deadline: Deadline | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    settings: tuple[str, ...] = ()

    def output(self, *arguments: str) -> bytes:
        env = {name: value for name, value in os.environ.items() if name not in _INHERITED} | _SETTINGS
        env |= self.variables
        argv = ["git", "-C", str(self.folder), *(part for each in self.settings for part in ("-c", each)), *arguments]
        if shutil.which("git") is None:
            raise DaisyError('git is not installed. Install it, for example "sudo apt-get install git".')
        argv = ["/bin/sh", "-c", _WITH_LIFELINE, "sh", *argv] if self.deadline else argv
        pipe, (lifeline, held) = subprocess.PIPE, os.pipe()
        with open(lifeline, "rb") as stdin, open(held, "wb"):
            # In a session of its own, ssh cannot prompt, and all of git's helpers can be ended together.
            source = stdin if self.deadline else subprocess.DEVNULL
            with subprocess.Popen(
                argv, stdin=source, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            ) as process:
                try:
                    out, errors = self._communicate(process)
                except BaseException:
                    with contextlib.suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
                    raise
        if process.returncode:
            raise GitError(_reason(errors.decode(errors="replace")))
        return out

    def text(self, *arguments: str) -> str:
        return self.output(*arguments).decode(errors="replace").strip("\n")

    def maybe(self, *arguments: str) -> str | None:
        """Return a command's output, or None if it fails."""
        with contextlib.suppress(GitError):
            return self.text(*arguments)
        return None

    def names(self, *arguments: str) -> list[str]:
        """Return the file names that a command with -z prints."""
        return [os.fsdecode(name) for name in self.output(*arguments).split(b"\0") if name]

    def config(self, pattern: str, *source: str) -> list[Setting]:
        """Return the settings whose names match a regular expression. One without a value is "true", as for git."""
        listing = self.maybe("config", "-z", *source, "--get-regexp", pattern) or ""
        entries = (entry.partition("\n") for entry in listing.split("\0")[:-1])
        return [(name, value if has_value else "true") for name, has_value, value in entries]

    def origin_url(self) -> str:
        """Return the address of the remote "origin", or "" if there is none."""
        return self.maybe("remote", "get-url", "origin") or ""

    def full_ref(self, name: str) -> str:
        """Return the ref that a name stands for, such as refs/heads/main for main, or "" if there is none."""
        return self.maybe("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", name) or ""

    def commit(self, revision: str) -> Commit | None:
        sha = self.maybe("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        if sha is None:
            return None
        fields = self.text("log", "-1", "--no-show-signature", "--format=%an%x00%ct%x00%B", sha, "--")
        author, time, message = fields.split("\0", 2)
        message = message.strip()[:MAX_MESSAGE_CHARACTERS]
        return Commit(sha=sha, author=author, time=float(time or 0), message=message)

    def with_depth(self, commit: Commit) -> Commit:
        """Return a commit with its depth. That walks the whole history, so it is only for commits that are charted."""
        return msgspec.structs.replace(commit, depth=int(self.text("rev-list", "--count", commit.sha, "--")))

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Tell whether `newer` has `older` in its history. A commit counts as its own ancestor."""
        return self.maybe("merge-base", "--is-ancestor", older, newer) is not None

    def files(self, sha: str, folder: str, most_bytes: int) -> dict[str, bytes]:
        """Read the files directly in a folder of a commit. One that is too large reads as `most_bytes` + 1 spaces."""
        contents = {}
        for entry in self.text("ls-tree", "-zl", "--full-tree", sha, f"{folder}/").split("\0")[:-1]:
            details, path = entry.split("\t", 1)
            _, kind, blob, size = details.split()
            if kind == "blob":
                too_large = int(size) > most_bytes
                contents[path] = b" " * (most_bytes + 1) if too_large else self.output("cat-file", "blob", blob)
        return contents

    def trial_merge(self, target: str, head: str, *, ignoring: str | None = None) -> str | None:
        """Merge two commits into one that no ref points to.

        Return None if they conflict, other than in the folder `ignoring`, or if git is older than 2.38.
        """
        with tempfile.NamedTemporaryFile("w") as rules:
            print(f"/{ignoring}/** merge=union" if ignoring else "", file=rules, flush=True)
            tree = self.maybe("-c", f"core.attributesFile={rules.name}", "merge-tree", "--write-tree", target, head)
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "@946684800 +0000")
        options = ("--no-gpg-sign", "-p", target, "-p", head, "-m", "Trial merge")
        return tree and replace(self, variables=IDENTITY | dates).text("commit-tree", *options, tree)

    def _communicate(self, process: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
        while True:
            try:
                return process.communicate(timeout=POLL_SECONDS)
            except subprocess.TimeoutExpired:
                if self.deadline:
                    self.deadline.check()


def answer_within(seconds: float, cancelled: Callable[[], bool] = lambda: False) -> Deadline:
    """Return a deadline for commands that wait for a remote."""
    return Deadline(seconds, f"no answer within {seconds} s", cancelled)


def config_variables(settings: Sequence[Setting]) -> dict[str, str]:
    """Return the variables that add these settings to those in our own environment."""
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (name, value) in enumerate(settings, start=first):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _reason(errors: str) -> str:
    errors = re.sub(r"(https?://)[^/\s]*@", r"\1", errors)  # Git LFS quotes a URL with its password.
    lines = [line.strip() for line in errors.splitlines() if line.strip()]
    last = next((index for index, line in enumerate(lines) if line.startswith("fatal:")), len(lines) - 1)
    return " ".join(line.removeprefix("fatal: ") for line in lines[max(0, last - 2) : last + 1])[:600] or "git failed"
