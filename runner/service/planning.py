"""From a run to the description of its job: both sides, their storage, and whose gates apply."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from runner.errors import InputError
from runner.files import sha256_of
from runner.jobs.choosing import choose_base
from runner.jobs.rules import keep_timeouts
from runner.jobs.spec import JobSpec, SideSpec
from runner.results.model import StoredFile
from runner.results.run import Base, Event, RunInfo
from runner.service.events import workflow_of, workflows_at
from runner.service.origins import Origin, of_mirror
from runner.store.access import Access
from runner.store.mirror import HEADS
from runner.store.store import Store
from runner.store.transfers import files_in, is_executable
from runner.workflow.parse import WorkflowFile
from runner.workflow.spec import Workflow


class Data:
    """What a manual run sees at /data: the folder given with --data, or else the repository's storage."""

    def __init__(self, folder: Path | None) -> None:
        if folder is not None and not folder.is_dir():
            raise InputError(f"--data: {folder} is not a folder. Give the folder that steps should see as /data.")
        self.folder = None if folder is None else str(folder.resolve())
        files = {} if folder is None else files_in(folder)
        self._files = [StoredFile(n, sha256_of(f), f.stat().st_size, is_executable(f)) for n, f in files.items()]

    def of(self, store: Store, info: RunInfo) -> list[StoredFile]:
        return self._files if self.folder else store.storage(info.event.repository).seen_by(info.id)


def plan_from_mirror(store: Store, info: RunInfo, partition: str) -> JobSpec:
    event, workflow = info.event, valid_workflow(workflow_of(store, info))
    origin = of_mirror(store, store.repositories.get(event.repository))
    data = store.storage(event.repository).seen_by(info.id)
    head = SideSpec(workflow=workflow, source=origin.source(event.commit.sha), data=data)
    job = JobSpec(run=info, partition=partition, head=head, gates="base" if event.kind == "pull_request" else "head")
    add_base(job, origin, choose_base(origin.git, event), [f.path for f in workflows_at(origin.git, event.commit.sha)])
    if job.base and job.chosen and event.kind == "push":
        seen = _storage_of_the_past(store, info, job.chosen)
        job.base.data = data if seen is None else seen
    if event.fork and _names_other_sources(origin, event):
        head.source = msgspec.structs.replace(origin.source(event.commit.sha), access=Access(anonymous=True))
        job.notes.append("This fork names other submodules or LFS servers, so those were fetched without credentials.")
    keep_timeouts(job)
    return job


def add_base(
    job: JobSpec, origin: Origin, chosen: Base | str, head_paths: Collection[str], *, same_workflow: bool = False
) -> None:
    """The base gets its own commit's workflow and the head's storage. Otherwise a note says why there is none."""
    if isinstance(chosen, Base):
        found = job.head.workflow if same_workflow else _workflow_of_base(job.head.workflow, origin, chosen, head_paths)
        if isinstance(found, Workflow):
            job.chosen = chosen
            job.base = msgspec.structs.replace(job.head, workflow=found, source=origin.source(chosen.commit.sha))
            return
        chosen = found
    job.notes.append(f"There are no verdicts, because {chosen}.")


def narrow_base(job: JobSpec) -> None:
    """When only some of the head's benchmarks were chosen, the base keeps those of the same names."""
    if job.base:
        names = {spec.name for spec in job.head.workflow.benchmarks}
        kept = [spec for spec in job.base.workflow.benchmarks if spec.name in names]
        job.base.workflow = msgspec.structs.replace(job.base.workflow, benchmarks=kept)


def valid_workflow(file: WorkflowFile) -> Workflow:
    if file.workflow is None:
        raise InputError(file.error)
    return file.workflow


def _names_other_sources(origin: Origin, event: Event) -> bool:
    """With our credentials, a fork could have any private repository checked out for its steps to read."""

    def sources(revision: str) -> str | None:
        return origin.git.maybe("ls-tree", revision, "--", ".gitmodules", ".lfsconfig")

    ours, theirs = f"{HEADS}{event.target}", sources(event.commit.sha)
    merge_base = origin.git.maybe("merge-base", ours, event.commit.sha) or ours
    return bool(theirs) and theirs not in (sources(ours), sources(merge_base))


def _workflow_of_base(ours: Workflow, origin: Origin, base: Base, head_paths: Collection[str]) -> Workflow | str:
    """The file of the same name or, after a renaming, one that the head lacks and that has the same benchmarks."""
    files, names = workflows_at(origin.git, base.commit.sha), {spec.name for spec in ours.benchmarks}
    for file in files:
        if file.path == ours.path:
            return file.workflow or f"this workflow is invalid in the base, {base.commit.sha[:10]}"
    for file in files:
        if file.workflow and file.path not in head_paths and names & {spec.name for spec in file.workflow.benchmarks}:
            return file.workflow
    return f"the base, {base.commit.sha[:10]}, does not have this workflow"


def _storage_of_the_past(store: Store, info: RunInfo, base: Base) -> list[StoredFile] | None:
    """What the base's own push saw. If a path filter skipped that, what the last push that ran saw."""
    for run in store.runs.pushes_before(info, base.commit.sha):
        for job in store.results.of(run).jobs:
            if job.started is not None:
                return job.data
    return None
