"""Measuring commits of the past, for `daisy backfill` and `daisy bisect`."""

from collections.abc import Callable
from dataclasses import dataclass

from runner.errors import InputError
from runner.jobs.spec import JobSpec, SideSpec
from runner.results.run import Base, Commit, Event, Run, RunInfo
from runner.service.events import workflows_at
from runner.service.origins import Origin
from runner.service.planning import Data, add_base, valid_workflow
from runner.service.scheduler import Scheduler
from runner.workflow.parse import FOLDER, WorkflowFile


@dataclass(frozen=True)
class Past:
    scheduler: Scheduler
    origin: Origin
    data: Data
    workflow_from: Commit | None
    """The commit whose workflows are used for all; by default each has its own."""
    on_run: Callable[[Run], None]

    def workflows(self, commit: Commit) -> list[WorkflowFile]:
        files = workflows_at(self.origin.git, (self.workflow_from or commit).sha)
        if self.workflow_from and not files:
            raise InputError(f"--workflow-from: {self.workflow_from.sha[:10]} has no workflow in {FOLDER}.")
        return files

    def measure(
        self, event: Event, base: Base | str, files: list[WorkflowFile], adjust: Callable[[JobSpec], None] | None = None
    ) -> list[Run]:
        """Both sides see today's storage, and no gate applies: these commits are merged already."""
        by_path, origin = {file.path: file for file in files}, self.origin
        event.workflow_from = self.workflow_from.sha if self.workflow_from else None
        runs: list[Run] = []

        def plan(info: RunInfo, partition: str) -> JobSpec:
            head = SideSpec(
                workflow=valid_workflow(by_path[info.workflow]),
                source=origin.source(event.commit.sha),
                data=self.data.of(self.scheduler.store, info),
                data_folder=self.data.folder,
            )
            job = JobSpec(run=info, partition=partition, head=head, gates="none")
            if self.workflow_from:
                job.notes.append(f"The workflow is that of {self.workflow_from.sha[:10]}, not the commit's own.")
            paths = [file.path for file in self.workflows(event.commit)]
            add_base(job, origin, base, paths, same_workflow=self.workflow_from is not None)
            if adjust:
                adjust(job)
            return job

        def ended(run: Run) -> None:
            runs.append(run)
            self.on_run(run)

        self.scheduler.work_now(event, files, plan, ended)
        return runs

    def commits_between(self, older: Commit | None, newer: Commit) -> list[str]:
        """Oldest first, without `older`. A merged branch counts as the one commit that merged it."""
        excluded = [f"^{older.sha}"] if older else []
        return self.origin.git.text("rev-list", "--first-parent", "--reverse", newer.sha, *excluded, "--").split()
