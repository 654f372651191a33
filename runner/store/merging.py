"""What merging a pull request would give, as a commit that no ref points to."""

import tempfile
from dataclasses import replace

from runner.store.git import Git

_WHO = {"NAME": "daisy-runner", "EMAIL": "daisy-runner@localhost", "DATE": "@946684800 +0000"}


def trial_merge(git: Git, target: str, head: str, *, ignoring: str | None = None) -> str | None:
    """None if they conflict, other than in the folder `ignoring`, or if git is older than 2.38."""
    with tempfile.NamedTemporaryFile("w") as attributes:
        print(f"/{ignoring}/** merge=union" if ignoring else "", file=attributes, flush=True)
        tree = git.maybe("-c", f"core.attributesFile={attributes.name}", "merge-tree", "--write-tree", target, head)
    who = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _WHO.items()}
    options = ("--no-gpg-sign", "-p", target, "-p", head, "-m", "Trial merge")
    return tree and replace(git, variables=who).text("commit-tree", *options, tree)
