"""`daisy run`: a repository's workflows, now."""

import glob
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.errors import InputError, listed
from runner.forges.forge import CiJob
from runner.jobs.check import Check
from runner.results.benchmark import marks_baseline
from runner.results.comparison import Unpaired
from runner.results.run import Base, Commit, Event, Run, RunInfo
from runner.service.runs.clones import of_clone, project_root, repository_name
from runner.service.runs.executor import Executor
from runner.service.runs.planning import NOT_ASKED, Data, Planner
from runner.service.runs.workflow_files import valid_workflows_at, workflows_at
from runner.service.watch.events import answering_for
from runner.store.checkout import Source, WorkingTree
from runner.store.git import Git
from runner.store.store import Store
from runner.usecases.ci import base_in_ci, target_tip
from runner.workflow.parse import FOLDER, WorkflowFile, read_workflow, workflow_paths
from runner.workflow.spec import BenchmarkSpec, Workflow

_WORKSPACE = re.compile(r"^\$(?:DAISY_WORKSPACE\b|\{DAISY_WORKSPACE\})")


@dataclass(frozen=True)
class _Subject:
    event: Event
    source: Source
    files: list[WorkflowFile]


def run_now(
    executor: Executor,
    path: Path,
    ref: str | None,
    base: str | None,
    data: Data,
    on_run: Callable[[Run], None],
    ci: CiJob | None = None,
    tags: Mapping[str, str] | None = None,
) -> None:
    """Run a repository's workflows. With `ci`, the event is that job's, and so is the base unless one is given."""
    store, root = executor.store, project_root(path)
    subject = _working_tree(root, repository_name(store, root)) if ref is None else _commit(store, root, ref)
    event = replace(_as_in(ci, subject.event) if ci else subject.event, tags=dict(tags or {}))
    clone = of_clone(store, root) if base is not None or event.kind != "manual" else None
    chosen: Base | Unpaired = NOT_ASKED
    if clone and base is not None:
        chosen = Base(commit=clone.commit(base), chosen_as="given")
        event = replace(event, given_base=chosen.commit.sha)
    elif clone and ci:
        chosen = base_in_ci(clone.git, event, ci)
    tip = target_tip(clone.git, event, ci) if clone and ci else None
    targets = valid_workflows_at(clone.git, tip) if clone and tip else []
    files = [
        file
        for file in answering_for(subject.files, targets)
        if not path.is_file() or Path(file.path).name == path.name
    ]
    if not files:
        where = f"{root / FOLDER}" + (f" at {ref}" if ref else "")
        raise InputError(f'There is no workflow in {where}. "daisy init" writes one.')
    every = [*targets, *(file.workflow for file in subject.files if file.workflow)]
    tagged = [spec for workflow in every for spec in _tagged(workflow, event.tags)]
    paths = {workflow.path for workflow in every if _tagged(workflow, event.tags)}
    if not (files := [file for file in files if file.workflow is None or file.path in paths]):
        wanted = listed(f"{name}={value}" for name, value in event.tags.items())
        raise InputError(f'No benchmark has the tag{"s" * (len(event.tags) > 1)} {wanted}. Check their "tags".')

    def plan(info: RunInfo, partition: str) -> Check:
        return Planner(
            store=store,
            settings=executor.settings,
            info=info,
            partition=partition,
            files=subject.files,
            source=subject.source,
            data=data,
            clone=clone,
            base=chosen,
            tip=tip,
            selects=(lambda spec: spec in tagged) if tags else lambda _: True,
        ).plan()

    executor.work_now(event, files, plan, on_run)


def _tagged(workflow: Workflow, tags: Mapping[str, str]) -> list[BenchmarkSpec]:
    """Return the benchmarks with these tags, and their baselines."""
    specs = workflow.benchmarks
    chosen = [spec for spec in specs if tags.items() <= spec.tags.items()]
    parents = {spec.variant_of for spec in chosen} - {None}
    return [spec for spec in specs if spec in chosen or (spec.variant_of in parents and marks_baseline(spec.tags))]


def _as_in(ci: CiJob, event: Event) -> Event:
    """Make an event the CI job's. It is never a fork's: the CI system decided that it may run, and its secrets."""
    if not event.commit.sha:
        return event
    about = {"before": ci.before, "pull_request": ci.pull_request, "target": ci.target}
    return replace(event, ci=ci.name, kind=ci.kind, ref=ci.ref or event.ref, labels=list(ci.labels), **about)


def _working_tree(root: Path, name: str) -> _Subject:
    git = Git(root)
    files = [read_workflow(path, f"{FOLDER}/{path.name}") for path in workflow_paths(root)]
    files = [file for file in files if not file.switched_off]
    ignored = sorted(name for path in _paths_named(files) for name in _ignored_of(git, path))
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


def _ignored_of(git: Git, path: str) -> list[str]:
    """Return what git ignores of a path: a folder with ignored files, or a file or its external data."""
    is_folder, options = (git.folder / path).is_dir(), ("-z", "--others", "--ignored", "--exclude-standard")
    pattern = glob.escape(path) + ("/[!.]*" if is_folder else "*")
    found = (git.maybe("ls-files", *options, "--", pattern) or "").split("\0")[:-1]
    if is_folder or path in found:
        return [path] if found else []
    return [name for name in found if name.removeprefix(path)[1:] == "data"]


def _paths_named(files: list[WorkflowFile]) -> set[str]:
    """Return the files and folders in the checkout that benchmarks read, relative to it."""
    specs = [spec for file in files if file.workflow for spec in file.workflow.benchmarks]
    named = [(spec.cwd, _WORKSPACE.sub("/workspace", path)) for spec in specs for path in spec.paths]
    paths = {os.path.relpath(os.path.join("/workspace", cwd, path), "/workspace") for cwd, path in named}
    return {path for path in paths if not path.startswith("..")}


def _commit(store: Store, root: Path, ref: str) -> _Subject:
    clone = of_clone(store, root)
    commit = clone.commit(ref)
    full_name = clone.git.full_ref(ref)
    event = Event(kind="manual", repository=clone.name, commit=commit, ref=full_name)
    return _Subject(event, clone.source(commit.sha), workflows_at(clone.git, commit.sha))
