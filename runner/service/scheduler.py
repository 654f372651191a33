"""Taking jobs from the queue, one at a time, and recording what comes of them."""

from collections.abc import Callable
from dataclasses import dataclass

from runner.config.settings import Settings
from runner.errors import InputError, Terminated
from runner.jobs.execute import execute
from runner.jobs.spec import Execute, JobContext, JobSpec
from runner.measure.benchmark import FAILURES, INTERRUPTED, TERMINATED, record_failure
from runner.measure.side import Progress
from runner.report.wording import run_title
from runner.results.run import JobResult, Run, RunInfo
from runner.service.events import workflow_of
from runner.service.publishing import publish
from runner.store.checkout import CommitSource
from runner.store.git import is_local
from runner.store.store import Store
from runner.workflow.parse import WorkflowFile
from runner.workflow.spec import Workflow

Plan = Callable[[RunInfo, str], JobSpec]


@dataclass(frozen=True)
class Scheduler:
    store: Store
    settings: Settings
    progress: Progress
    execute: Execute = execute

    def work_on(self, run: Run, position: int, plan: Plan) -> None:
        """Do a claimed job. After Ctrl-C its result is recorded, and then KeyboardInterrupt is raised again."""
        store, info, partition = self.store, run.info, run.jobs[position].partition
        title = f"{run_title(info)} on {partition}" if partition else run_title(info)
        context = JobContext(
            store.home,
            self.settings,
            store.results.log(info.id, position),
            progress=lambda text: self.progress(f"{title}: {text}"),
            cancelled=lambda: store.queue.cancel_requested(info.id),
        )
        result = JobResult(run=info, partition=partition, status="running")
        try:
            publish(store, [info.id])
            result = self.execute(plan(info, partition), context)
        except FAILURES as error:
            record_failure(result, error)
        if result.error == TERMINATED and info.event.kind != "manual":
            raise Terminated  # A restart of the service: the job is queued again once its lease is gone.
        store.runs.finish(info.id, position, result)
        publish(store, [info.id])
        if result.error in (INTERRUPTED, TERMINATED):
            raise KeyboardInterrupt


def plan_from_mirror(store: Store, info: RunInfo, partition: str) -> JobSpec:
    repository, sha = store.repositories.get(info.event.repository), info.event.commit.sha
    mirror, file = store.mirror(repository), workflow_of(store, info)
    source = CommitSource(
        git_folder=str(mirror.git.folder),
        sha=sha,
        url=repository.url,
        local_submodules=is_local(repository.url),
    )
    data = store.storage(repository.name).seen_by(info.id)
    return JobSpec(run=info, workflow=valid_workflow(file), partition=partition, source=source, data=data)


def valid_workflow(file: WorkflowFile) -> Workflow:
    if file.workflow is None:
        raise InputError(file.error)
    return file.workflow
