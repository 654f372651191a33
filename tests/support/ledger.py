"""A real repository that is really polled, whose runs get results made by hand."""

import html
import re
from xml.etree import ElementTree

from msgspec.structs import replace

from runner.config.home import Home
from runner.config.settings import Settings
from runner.report.site import badge_path, history_page
from runner.results.history import Series
from runner.results.run import Event, JobResult, Repository
from runner.service.site.build import publish, rebuild
from runner.service.site.history import notice_creep
from runner.service.watch.polling import poll
from runner.store.git import Git
from runner.store.store import Store
from tests.support.records import benchmark, layer

BENCH = ".daisy/bench.yml"


def timed(seconds=0.01, **fields):
    return benchmark(layer("conv", seconds), **fields)


class Ledger:
    def __init__(self, home, project):
        self.project, self.home = project, Home(home)
        self.store = Store(self.home)
        project.workflow()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()

    def push(self, message, *refs, **result):
        """A commit whose runs all end with that result."""
        sha = self.project.push(*refs, message=message)
        self.poll(**result)
        return sha

    def force(self, sha, ref="refs/heads/main", **result):
        self.project.git("reset", "-q", "--hard", sha)
        self.project.git("push", "-qf", "origin", f"{sha}:{ref}")
        self.poll(**result)

    def poll(self, by_workflow=None, pending=False, **result):
        self.store.repositories.add(Repository(name="p", url=str(self.project.remote)))
        assert poll(self.store, Settings, "p", lambda: False, lambda: False).error is None
        for run in [] if pending else reversed(self.store.runs.unfinished()):
            self._finish(run.info.id, **(by_workflow or {}).get(run.info.workflow, result))
        publish(self.store)

    def record(self, sha, kind="manual", workflow=BENCH, partitions=("local",), result=None, **event):
        """A run that no poll found."""
        git = Git(self.project.path)
        event = {"ref": "refs/heads/main", "commit": git.with_depth(git.commit(sha))} | event
        run = self.store.runs.add(Event(kind=kind, repository="p", **event), workflow, partitions, "queued")
        self._finish(run, **result or {})
        publish(self.store)
        return run

    def retry(self, run, **result):
        info = self.store.runs.get(run).info
        self._finish(self.store.runs.add(info.event, info.workflow, ["local"], "queued"), **result)
        publish(self.store)

    def rebuild_from_results(self):
        self.store.close()
        for file in (
            *self.home.root.glob("daisy.db*"),
            *self.home.site.rglob("*.html"),
            *self.home.site.rglob("*.svg"),
        ):
            file.unlink()
        self.store = Store(self.home, rebuild=True)
        rebuild(self.store)

    def page(self, path):
        return html.unescape((self.home.site / path).read_text())

    def status(self, path="index.html"):
        """The first on the page."""
        return re.search(r'<span class="badge \w+">([^<]+)', self.page(path))[1]

    def history(self, name="b", workflow=BENCH):
        return self.page(history_page(self._series(name, workflow)))

    def badge(self, name="b", workflow=BENCH):
        """Its value and its colour."""
        svg = ElementTree.parse(self.home.site / badge_path(self._series(name, workflow))).getroot()
        return svg[0].text.partition(": ")[2], svg[2][1].get("fill")

    def _series(self, name, workflow):
        return Series(repository="p", branch="main", workflow=workflow, partition="local", benchmark=name)

    def _finish(self, run_id, benchmarks=None, **fields):
        run = self.store.runs.get(run_id)
        for position, state in enumerate(run.jobs):
            own = [replace(each) for each in ([timed()] if benchmarks is None else benchmarks)]
            job = JobResult(run=run.info, partition=state.partition, benchmarks=own, **{"status": "ok"} | fields)
            if "status" not in fields:
                job.settle()
            notice_creep(self.store, job)
            self.store.runs.finish(run_id, position, job)
