"""Which messages a change in a run calls for. They are made from the state as it is, so a late one is still right."""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from runner.forges.registry import forge_of
from runner.report import markdown, summary
from runner.report.site import page_of
from runner.results.feedback import Comment, Message, Notice
from runner.results.record import UNFINISHED
from runner.results.run import Repository, Run
from runner.service.notify.statuses import Statuses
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
        if repository.token_env and (forge := forge_of(repository)):
            for status in Statuses(self.store, repository, forge, event.commit.sha).all(self._link):
                yield f"status {status.sha} {status.context.casefold()}", status
            if event.pull_request is not None:
                yield from self._comment(event.pull_request, event.ref)
        if self.to_chat and event.ref == f"{HEADS}{repository.default_branch}":
            for job in self.store.results.of(run).jobs:
                if any(map(summary.is_regression, job.benchmarks)):
                    key = f"notice {event.commit.sha} {run.info.workflow} {job.partition}"
                    yield key, Notice(text=markdown.notice(job, event, self._link(run)))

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
