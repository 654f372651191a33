"""Checks on a real repository, with a made-up runtime in place of workspaces and processes.

A benchmark's command or model names a file of its commit. That holds the seconds that a run takes, or "fails".
The commands `true`, `sleep SECONDS` and `. ./FILE`, and the build `false`, mean what they do in a shell.
"""

import functools
import json

from runner.config.home import Home
from runner.config.loading import load_settings
from runner.errors import DaisyError
from runner.files import write_file
from runner.jobs.execute import not_yet_done
from runner.measure.benchmark import record_failure
from runner.report import markdown, summary
from runner.results.comparison import Unpaired
from runner.results.run import Repository
from runner.service.runs.executor import Executor
from runner.service.runs.planning import plan_from_mirror
from runner.service.watch.polling import poll
from runner.store.git import Git
from runner.store.store import Store
from tests.support.simulation import Machine, Work, compare


def install():
    """Make every executor of this process use it."""
    Executor.__init__ = functools.partialmethod(Executor.__init__, execute=execute)


def execute(job, context):
    result, machine = not_yet_done(job, [], 0.0), Machine(seed=1)
    write_file(context.log, b"This job was simulated.\n")
    if job.head.workflow.build == "false":
        record_failure(result, DaisyError("The build exited with status 1."))
        return result
    for spec, found in zip(job.head.workflow.benchmarks, result.benchmarks, strict=True):
        if (seconds := _seconds(job.head, spec)) is None:
            found.status, found.error = "failed", "The command exited with status 1."
            continue
        head, found.status = Work(machine, seconds), "ok"
        if spec.name in job.pairs:
            [theirs] = [each for each in job.base.workflow.benchmarks if each.name == job.pairs[spec.name]]
            if (before := _seconds(job.base, theirs)) is None:
                found.unpaired = Unpaired("base_failed", "the base failed: The command exited with status 1.")
            else:
                threshold = job.rules.get(spec.name, spec).threshold
                found.comparison = compare(machine, Work(machine, before), head, threshold=threshold)
        if not head.rounds.samples:
            head.rounds.take(head.start(profiled=False, paired=False), head.batch)
        found.latency = head.rounds.latency()
    result.settle()
    return result


def _seconds(side, spec):
    text = spec.command or spec.model
    if text == "true":
        return 0.001
    if not text.startswith("sleep "):
        text = Git(side.source.git_folder).maybe("show", f"{side.source.sha}:{text.removeprefix('. ./')}")
    return None if text in (None, "fails") else float(text.removeprefix("sleep "))


class Team:
    """A watched repository whose pull requests all go to main."""

    def __init__(self, project, home):
        self.project, self.store = project, Store(Home(home))
        self.store.repositories.add(Repository(name="p", url=str(project.remote)))
        self.jobs = []
        """Each that was executed."""

    def write(self, files):
        """A dictionary is a workflow's benchmarks, with its other keys under "on" and "parameters"; None deletes."""
        for name, content in files.items():
            if content is None:
                self.project.git("rm", "-q", name)
            elif isinstance(content, dict):
                run = {key: keys for key, keys in content.items() if key not in ("on", "parameters")}
                top = {"on": content.get("on", ["push", "pull_request"]), "parameters": content.get("parameters")}
                self.project.write(name, json.dumps(top | {"steps": {"run": run}}))
            else:
                self.project.write(name, str(content))

    def push(self, files, ref="main", *, watch=True):
        self.write(files)
        self.sha = self.project.push(ref)
        return self.watch() if watch else None

    def propose(self, files, on=None):
        """The results of a pull request that branches from the commit `on`, or from the last one."""
        self.project.git("checkout", "-q", "--detach", on or "HEAD")
        return self.push(files, "refs/pull/1/head")

    def watch(self):
        store, settings, results = self.store, load_settings(self.store.home), []
        assert poll(store, lambda: settings, "p", lambda: False, lambda: False).error is None

        def record(job, context):
            self.jobs.append(job)
            return execute(job, context)

        def fault(text):
            raise AssertionError(text)

        executor = Executor(store, settings, lambda _: None, fault, record)
        while claimed := store.queue.claim("lease", lambda name: (name, 1)):
            executor.work_on(*claimed, lambda info, partition: plan_from_mirror(store, settings, info, partition))
            results.append(store.results.of(store.runs.get(claimed[0].info.id)).jobs[claimed[1]])
        return results


def told(results):
    """Each job's status and its description. A failing one's comment must open with the same words."""
    for job in (job for job in results if job.status == "failed" and len(results) == 1 and not job.error):
        top = markdown.comment(results, None).partition("\n")[0]
        assert top.strip("*").replace("`", "") == summary.status_line(job)
    return [(job.status, summary.status_line(job)) for job in results]
