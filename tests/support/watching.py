"""A watcher in the test's own process, with real git and a forge's stand-in. The test says how each job ends."""

import contextlib
from unittest import mock

from runner.config.home import Home
from runner.config.loading import load_settings
from runner.forges.github import GitHub
from runner.forges.registry import locate
from runner.results.benchmark import Benchmark
from runner.results.run import Base, JobResult, Repository
from runner.service.notify.delivery import Notifier
from runner.service.runs.acceptance import apply_acceptances
from runner.service.threads import Problems
from runner.service.watch.polling import poll
from runner.store.store import Store

REQUIRED, OF_PUSH = "daisy/bench (local)", "daisy-push/bench (local)"


def gated(*gates, name="b", status="ok", **fields):
    return Benchmark(name=name, kind="command", status=status, gates=list(gates), **fields)


class Watching(contextlib.ExitStack):
    def __init__(self, home, project, forge):
        super().__init__()
        self.enter_context(mock.patch.object(GitHub, "_write_gap", 0))
        self.store, self.project, self.forge, self.problems = self.enter_context(Store(Home(home))), project, forge, []
        given = Repository(
            name="p", url=str(project.remote), api_url=forge.api_url, project="team/models", token_env="FORGE_TOKEN"
        )
        self.store.repositories.add(locate(given, forge.kind))
        self._settings = load_settings(self.store.home)

    def start(self, **workflow):
        """Push a workflow to main, where it passes."""
        self.project.workflow(**workflow)
        sha = self.project.push()
        self.poll()
        self.end_all()
        return sha

    def propose(self, number=1, source="topic", **about):
        """Commit a change, push it to a branch, and open or move its pull request."""
        self.project.write(f"{source}.txt", self.project.git("rev-parse", "HEAD"))
        sha = self.project.push(source, self.forge.ref(number))
        self.forge.open_pull(number, sha, source=source, **about)
        self.poll()
        return sha

    def poll(self):
        polled = poll(self.store, lambda: self._settings, "p", lambda: False, lambda: False)
        assert polled.error is None
        self.deliver()

    def deliver(self):
        Notifier(self.store, lambda: self._settings, Problems(self.problems.append)).deliver()

    def result(self, kind, *benchmarks, error=None):
        """For the newest unfinished run of that kind, before it is stored."""
        info = next(run.info for run in self.store.runs.unfinished() if run.info.event.kind == kind)
        event, git = info.event, self.store.mirror(self.store.repositories.get("p")).git
        base = git.commit(
            git.text("merge-base", event.target, event.commit.sha) if event.pull_request else f"{event.commit.sha}^"
        )
        job = JobResult(
            run=info, partition="local", status="failed", error=error, benchmarks=list(benchmarks or [gated()])
        )
        job.base = base and Base(commit=base, chosen_as="given")
        if error is None:
            job.settle()
        apply_acceptances(self.store, job)
        return job

    def end(self, kind, *benchmarks, error=None):
        """Returns the run's id."""
        return self.save(self.result(kind, *benchmarks, error=error))

    def save(self, job):
        self.store.runs.finish(job.run.id, 0, job)
        self.deliver()
        return job.run.id

    def end_all(self):
        for run in self.store.runs.unfinished():
            self.end(run.info.event.kind)

    def status(self, *runs):
        return [self.store.runs.get(run).status for run in runs]
