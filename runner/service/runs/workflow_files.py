"""The workflows of a commit."""

import functools
import pickle
from pathlib import Path

from runner.documents.reading import MAX_BYTES
from runner.store.git import Git
from runner.workflow.parse import FOLDER, WorkflowFile, parse_workflows
from runner.workflow.spec import Workflow

MAX_VERSIONS = 20


def workflows_at(git: Git, sha: str) -> list[WorkflowFile]:
    """Return a commit's workflow files. They are parsed once, and each caller gets a copy that it may change."""
    return list(pickle.loads(_parsed(git.folder, sha)))


def valid_workflows_at(git: Git, sha: str) -> list[Workflow]:
    """Return a commit's workflows. An invalid file counts as its last valid version, so a typo turns no gate off."""
    found = (file.workflow or _last_valid(git, sha, file.path) for file in workflows_at(git, sha))
    return [workflow for workflow in found if workflow]


def _last_valid(git: Git, sha: str, path: str) -> Workflow | None:
    versions = git.text("rev-list", "--first-parent", f"--max-count={MAX_VERSIONS}", sha, "--", f":(top,literal){path}")
    files = (file for version in versions.split() for file in workflows_at(git, version) if file.path == path)
    return next((file.workflow for file in files if file.workflow), None)


@functools.lru_cache(maxsize=16)
def _parsed(folder: Path, sha: str) -> bytes:
    return pickle.dumps(parse_workflows(Git(folder).files(sha, FOLDER, MAX_BYTES)))
