"""Which messages a change in a run calls for. They are made from the state as it is, so a late one is still right."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import quote

from runner.forges.registry import PLAIN
from runner.report import markdown, summary
from runner.report.site import page_of
from runner.results.feedback import Comment, CommitStatus, Message, Notice
from runner.results.record import UNFINISHED, WORST_FIRST
from runner.results.run import Event, JobResult, Repository, Run
from runner.store.mirror import HEADS
from runner.store.store import Store


@dataclass(frozen=True)
class Feedback:
    store: Store
    repository: Repository
    site_url: str | None
    to_chat: bool

    def about(self, run: Run) -> Iterator[tuple[str, Message]]:
        """Each with its key in the outbox."""
        event, repository = run.info.event, self.repository
        if repository.forge != PLAIN and repository.token_env:
            yield from self._statuses(event.commit.sha)
            if event.pull_request is not None:
                yield from self._comment(event.pull_request, event.ref)
        if self.to_chat and event.ref == f"{HEADS}{repository.default_branch}":
            for job in self.store.results.of(run).jobs:
                if any(map(summary.is_regression, job.benchmarks)):
                    key = f"notice {event.commit.sha} {run.info.workflow} {job.partition}"
                    yield key, Notice(text=markdown.notice(job, event, self._link(run)))

    def _statuses(self, sha: str) -> Iterator[tuple[str, Message]]:
        """A forge has one status for a commit and a name, though a commit may be both pushed and proposed."""
        runs = self.store.runs.of_commit(self.repository.name, sha)
        jobs: dict[str, list[tuple[Run, JobResult]]] = defaultdict(list)
        for run in runs:
            for job in self.store.results.of(run).jobs:
                jobs[_context(run, job).casefold()].append((run, job))
        targets = {HEADS + run.info.event.target for run in runs if run.info.event.target}
        for name, rivals in jobs.items():
            run, job = min(rivals, key=lambda one: (self._rank(one[0], targets), WORST_FIRST.index(one[1].status)))
            event = run.info.event
            status = CommitStatus(
                sha=sha,
                ref=event.source or event.ref_name,
                context=_context(run, job),
                status=job.status,
                summary=summary.status_line(job),
                link=self._link(run),
            )
            yield f"status {sha} {name}", status

    def _rank(self, run: Run, targets: set[str]) -> int:
        """Until it is merged, the pull request decides: its push is only compared with the commit before."""
        event = run.info.event
        if event.kind == "push":
            return 0 if event.ref in targets else 2 if event.ref_name == self.repository.default_branch else 4
        if event.kind == "schedule" or (run.status == "cancelled" and self._is_closed(event)):
            return 5
        return 3 if event.fork else 1

    def _is_closed(self, event: Event) -> bool:
        pull = self.store.repositories.pull_requests(event.repository).get(event.pull_request or 0)
        return pull is not None and not pull.open

    def _comment(self, number: int, ref: str) -> Iterator[tuple[str, Message]]:
        tip = self.store.repositories.tip(self.repository.name, ref)
        of_tip = self.store.runs.of_commit(self.repository.name, tip) if tip else []
        if runs := [run for run in reversed(of_tip) if run.info.event.pull_request == number]:
            jobs = [job for run in runs for job in self.store.results.of(run).jobs]
            no_news = all(job.status in (*UNFINISHED, "skipped", "cancelled") for job in jobs)
            body = markdown.comment(jobs, self._link(runs[0]))
            yield f"comment {number}", Comment(pull_request=number, markdown=body, only_edit=no_news)

    def _link(self, run: Run) -> str | None:
        return f"{self.site_url}/{quote(page_of(run))}" if self.site_url else None


def _context(run: Run, job: JobResult) -> str:
    """The name to choose as a required check."""
    return f"daisy/{PurePosixPath(run.info.workflow).stem}" + (f" ({job.partition})" if job.partition else "")
