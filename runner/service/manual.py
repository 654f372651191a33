"""`daisy run`: a repository's workflows, now."""

import contextlib
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runner.errors import InputError
from runner.files import as_text, sha256_of
from runner.jobs.spec import JobSpec
from runner.results.model import StoredFile
from runner.results.run import Commit, Event, Run, RunInfo
from runner.service.events import add_run, workflows_at
from runner.service.publishing import publish
from runner.service.scheduler import Scheduler, valid_workflow
from runner.store.checkout import CommitSource, Source, WorkingTree
from runner.store.git import Git
from runner.store.lease import Lease
from runner.store.storage import files_in, is_executable
from runner.store.store import Store
from runner.workflow.parse import FOLDER, WorkflowFile, read_workflow, workflow_paths


@dataclass(frozen=True)
class _Subject:
    event: Event
    source: Source
    files: list[WorkflowFile]


def run_now(
    scheduler: Scheduler, path: Path, ref: str | None, data: Path | None, on_run: Callable[[Run], None]
) -> None:
    store, root = scheduler.store, project_root(path)
    name = _repository_name(store, root)
    subject = _working_tree(root, name) if ref is None else _commit(root, name, ref)
    files = {file.path: file for file in subject.files if not path.is_file() or Path(file.path).name == path.name}
    if not files:
        where = f"{root / FOLDER}" + (f" at {ref}" if ref else "")
        raise InputError(f'There is no workflow in {where}. "daisy init" writes one.')
    given = None if data is None else _describe(data)

    def plan(info: RunInfo, partition: str) -> JobSpec:
        return JobSpec(
            run=info,
            workflow=valid_workflow(files[info.workflow]),
            partition=partition,
            source=subject.source,
            data=store.storage(name).seen_by(info.id) if given is None else given,
            data_folder=None if data is None else str(data.resolve()),
        )

    with contextlib.closing(Lease(store.home.locks)) as lease:
        runs = [add_run(store, scheduler.settings, subject.event, file, lease.token) for file in files.values()]
        try:
            while claimed := store.queue.claim(lease.token, only_own=True):
                scheduler.work_on(*claimed, plan)
        except KeyboardInterrupt:
            for run_id in runs:
                store.queue.end(run_id, "cancelled", "Interrupted before it started.")
            publish(store, runs)
            raise
        finally:
            for run_id in runs:
                on_run(store.runs.get(run_id))


def project_root(path: Path) -> Path:
    """The nearest folder at or above `path` that has workflows or is the top of a repository."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the folder of a repository.")
    start = path.resolve() if path.is_dir() else path.resolve().parent
    marked = (
        f for f in (start, *start.parents) if (f / ".git").exists() or (f / "HEAD").is_file() or workflow_paths(f)
    )
    return next(marked, start)


def _repository_name(store: Store, root: Path) -> str:
    """A clone of a watched repository shares its name, and so its storage and its pages."""

    def plain(url: str) -> str:
        return url.removeprefix("file://").rstrip("/").removesuffix(".git").rstrip("/")

    remotes = Git(root).maybe("config", "--get-regexp", r"^remote\..*\.url$") or ""
    urls = [line.partition(" ")[2] for line in remotes.splitlines()]
    known = {plain(url) for url in (str(root), *urls, *(os.path.realpath(root / url) for url in urls))}
    watched = store.repositories.all()
    if match := next((repository for repository in watched if plain(repository.url) in known), None):
        return match.name
    name = re.sub(r"[^\w.-]+", "-", as_text(root.name)).lstrip(".-")[:50] or "repository"
    return f"{name}-local" if any(repository.name == name for repository in watched) else name


def _working_tree(root: Path, name: str) -> _Subject:
    git = Git(root)
    files = [read_workflow(path, f"{FOLDER}/{path.name}") for path in workflow_paths(root)]
    files = [file for file in files if not file.switched_off]
    specs = [spec for file in files if file.workflow for spec in file.workflow.benchmarks]
    named = [(spec.cwd, path) for spec in specs for path in (spec.model, spec.inputs and spec.inputs.path) if path]
    wanted = {os.path.relpath(os.path.join("/workspace", cwd, str(path)), "/workspace") for cwd, path in named}
    ignored = sorted(
        p for p in wanted if (root / p).exists() and not p.startswith("..") and git.maybe("check-ignore", p)
    )
    commit = git.commit("HEAD")
    changed = commit is None or ignored or git.maybe("--no-optional-locks", "status", "--porcelain") != ""
    event = Event(
        kind="manual",
        repository=name,
        commit=commit or Commit(sha=""),
        ref=git.maybe("symbolic-ref", "--quiet", "HEAD") or "",
        uncommitted=time.time() if changed else None,
    )
    return _Subject(event, WorkingTree(folder=str(root), ignored=ignored), files)


def _commit(root: Path, name: str, ref: str) -> _Subject:
    git = Git(root)
    commit = git.commit(ref)
    if commit is None:
        raise InputError(f'"{ref}" is not a commit, branch or tag in {root}. Check the name, or fetch it first.')
    if git.maybe("rev-parse", "--show-prefix"):
        raise InputError(f"--ref takes the workflows at the top of a repository, and {root} is below it. Leave it out.")
    full_name = git.maybe("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", ref) or ""
    source = CommitSource(
        git_folder=git.text("rev-parse", "--path-format=absolute", "--git-common-dir"),
        sha=commit.sha,
        url=git.maybe("remote", "get-url", "origin") or str(root),
        local_submodules=True,
    )
    event = Event(kind="manual", repository=name, commit=commit, ref=full_name)
    return _Subject(event, source, workflows_at(git, commit.sha))


def _describe(folder: Path) -> list[StoredFile]:
    if not folder.is_dir():
        raise InputError(f"--data: {folder} is not a folder. Give the folder that steps should see as /data.")
    return [StoredFile(n, sha256_of(f), f.stat().st_size, is_executable(f)) for n, f in files_in(folder).items()]
