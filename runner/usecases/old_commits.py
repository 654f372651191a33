"""Measuring commits of the past, for `daisy backfill` and `daisy bisect`."""

from collections.abc import Callable
from dataclasses import dataclass

from runner.errors import InputError
from runner.jobs.check import Check
from runner.jobs.spec import JobSpec
from runner.results.comparison import Unpaired
from runner.results.run import Base, Commit, Event, Run, RunInfo
from runner.service.runs.clones import Clone
from runner.service.runs.executor import Executor
from runner.service.runs.planning import Data, Planner
from runner.service.runs.workflow_files import workflows_at
from runner.workflow.parse import FOLDER, WorkflowFile


@dataclass(frozen=True)
class OldCommits:
    executor: Executor
    clone: Clone
    data: Data
    workflow_from: Commit | None
    """The commit whose workflows are used for all; by default each has its own."""
    on_run: Callable[[Run], None]

    def workflows(self, commit: Commit) -> list[WorkflowFile]:
        files = workflows_at(self.clone.git, (self.workflow_from or commit).sha)
        if self.workflow_from and not files:
            raise InputError(f"--workflow-from: {self.workflow_from.sha[:10]} has no workflow in {FOLDER}.")
        return files

    def measure(
        self,
        event: Event,
        base: Base | Unpaired,
        files: list[WorkflowFile],
        adjust: Callable[[JobSpec], None] = lambda _: None,
    ) -> list[Run]:
        """Run workflows on an old commit. Both sides see today's storage, and no gate applies: it is merged already."""
        executor, runs = self.executor, list[Run]()
        event.workflow_from = self.workflow_from.sha if self.workflow_from else None
        every = self.workflows(event.commit)

        def plan(info: RunInfo, partition: str) -> Check:
            chosen = next(file.workflow for file in files if file.path == info.workflow)
            names = {spec.name for spec in chosen.benchmarks} if chosen else set()
            check = Planner(
                store=executor.store,
                settings=executor.settings,
                info=info,
                partition=partition,
                files=self.workflows(event.commit),
                source=self.clone.source(event.commit.sha),
                data=self.data,
                clone=self.clone,
                base=base,
                selects=lambda spec: spec.name in names,
                is_gated=False,
                base_workflows=[file.workflow for file in every if file.workflow] if self.workflow_from else None,
            ).plan()
            if self.workflow_from:
                check.notes.append(f"The workflow is that of {self.workflow_from.sha[:10]}, not the commit's own.")
            for part in check.parts:
                adjust(part.job)
            return check

        def ended(run: Run) -> None:
            runs.append(run)
            self.on_run(run)

        self.executor.work_now(event, files, plan, ended)
        return runs

    def commits_between(self, older: Commit | None, newer: Commit) -> list[str]:
        """List the commits after `older`, oldest first. A merged branch counts as the one commit that merged it."""
        excluded = [f"^{older.sha}"] if older else []
        return self.clone.git.text("rev-list", "--first-parent", "--reverse", newer.sha, *excluded, "--").split()
