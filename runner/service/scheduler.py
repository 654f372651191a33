"""Taking jobs from the queue, one at a time, and recording what comes of them."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from runner.config.settings import Settings
from runner.errors import Terminated
from runner.jobs.execute import execute
from runner.jobs.spec import Execute, JobContext, JobSpec
from runner.measure.benchmark import FAILURES, INTERRUPTED, TERMINATED, record_failure
from runner.measure.side import Progress
from runner.report.wording import run_title
from runner.results.run import Event, JobResult, Run, RunInfo
from runner.service.accepting import carry_acceptances
from runner.service.events import add_run
from runner.service.publishing import publish
from runner.service.trends import notice_creep
from runner.store.lease import Lease
from runner.store.store import Store
from runner.workflow.parse import WorkflowFile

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
            job = plan(info, partition)
            job.partitions = len(run.jobs)
            result = self.execute(job, context)
            self._set_against_the_past(result, info.event)
        except FAILURES as error:
            record_failure(result, error)
        if result.error == TERMINATED and info.event.kind != "manual":
            raise Terminated  # A restart of the service: the job is queued again once its lease is gone.
        store.runs.finish(info.id, position, result)
        publish(store, [info.id])
        if result.error in (INTERRUPTED, TERMINATED):
            raise KeyboardInterrupt

    def work_now(self, event: Event, files: list[WorkflowFile], plan: Plan, on_run: Callable[[Run], None]) -> None:
        """Record a run for each workflow and do them here, whatever else is queued."""
        store = self.store
        with contextlib.closing(Lease(store.home.locks)) as lease:
            runs = [add_run(store, self.settings, event, file, lease.token) for file in files]
            try:
                while claimed := store.queue.claim(lease.token, only_own=True):
                    self.work_on(*claimed, plan)
            except KeyboardInterrupt:
                for run_id in runs:
                    store.queue.end(run_id, "cancelled", "Interrupted before it started.")
                publish(store, runs)
                raise
            finally:
                for run_id in runs:
                    on_run(store.runs.get(run_id))

    def _set_against_the_past(self, result: JobResult, event: Event) -> None:
        notice_creep(self.store, result)
        for repository in self.store.repositories.all():
            if repository.name == event.repository and event.kind != "manual":
                carry_acceptances(self.store, self.store.mirror(repository).git, result)
