"""Which messages a change in a run calls for. They are made from the state as it is, so a late one is still right."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import quote

from runner.forges.registry import PLAIN
from runner.report import markdown, summary
from runner.report.site import page_of
from runner.results.feedback import Comment, CommitStatus, Message, Notice, PullRequest
from runner.results.record import UNFINISHED, WORST_FIRST
from runner.results.run import JobResult, Repository, Run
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
        repositories, name = self.store.repositories, self.repository.name
        runs = self.store.runs.of_commit(name, sha)
        pulls = repositories.pull_requests(name, (run.info.event.pull_request for run in runs))
        jobs: dict[str, list[tuple[Run, JobResult]]] = defaultdict(list)
        for run in runs:
            for job in self.store.results.of(run).jobs:
                jobs[_context(run, job).casefold()].append((run, job))
        ranks = {run.info.id: _rank(run, runs, pulls, self.repository.default_branch) for run in runs}
        behind = [
            pull.number
            for pull in pulls.values()
            if pull.open and pull.source and pull.sha != sha and repositories.tip(name, HEADS + pull.source) == sha
        ]
        for key, rivals in jobs.items():
            run, job = min(rivals, key=lambda one: (ranks[one[0].info.id], WORST_FIRST.index(one[1].status)))
            event = run.info.event
            status = CommitStatus(
                sha=sha,
                ref=event.source or event.ref_name,
                context=_context(run, job),
                status=job.status,
                summary=summary.status_line(job),
                link=self._link(run),
            )
            if behind and job.status in ("ok", "skipped"):  # Or it could be merged before it has a run of its own.
                status.status, status.summary = "queued", f"Waiting for pull request {behind[0]} to show this commit."
            yield f"status {sha} {key}", status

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


def _rank(run: Run, of_commit: list[Run], pulls: Mapping[int, PullRequest], default_branch: str | None) -> int:
    """A forge has one status for a commit and a name; the lowest rank gives it.

    A pull request that can still be merged decides, since its push is only compared with the commit before.
    """
    event, events = run.info.event, [other.info.event for other in of_commit]
    if event.kind == "pull_request":
        pull = pulls.get(event.pull_request or 0)
        is_merged = any(other.kind == "push" and other.ref == f"{HEADS}{event.target}" for other in events)
        if pull and pull.open and (pull.sha, pull.target) == (event.commit.sha, event.target) and not is_merged:
            return 2 if event.fork else 0  # A stranger cannot take the default branch's status away.
        return 6 if run.status == "cancelled" else 4
    if event.kind == "schedule":
        return 6
    if event.ref == f"{HEADS}{default_branch}":
        return 1
    return 3 if any(event.ref == f"{HEADS}{other.target}" for other in events) else 5
