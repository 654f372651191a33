"""what a fleet costs a job and the service, and 200 jobs through killed workers and a restart of Temporal."""

import contextlib
import json
import time

import psutil

from benchmarks.alternating import compare
from runner.config.home import Home
from runner.config.loading import load_settings
from runner.jobs.spec import JobContext, JobSpec, SideSpec
from runner.service.fleet.routing import execute_anywhere
from runner.store.checkout import WorkingTree
from runner.workflow.spec import BenchmarkSpec, Workflow
from tests.support.driving import Daisy, Project, wait_until
from tests.support.fleet import Temporal, Worker, queue_jobs, work_through_trouble
from tests.support.serving import SECRET, Service

JOBS, KILLS, PAIRS, WATCH_SECONDS = 200, 6, 20, 10


def main(folder):
    daisy, project = Daisy(folder), Project(folder / "project")
    daisy.env["HOOK_SECRET"] = SECRET
    project.git("config", "user.name", "Benchmark")
    project.git("config", "user.email", "benchmark@example.invalid")
    with contextlib.ExitStack() as stack:
        temporal = stack.enter_context(contextlib.closing(Temporal(folder)))
        partitions = {"pis": {"kind": "fleet", "at_once": JOBS}, "here": {}}
        daisy.configure(json.dumps({"partitions": partitions, "fleet": {"temporal": temporal.address, "heartbeat": 5}}))
        stack.callback((service := Service(daisy, "--interval", 3600)).stop)
        dispatch_cost(daisy, project, service)

        process = psutil.Process(service.process.pid)
        before = process.memory_info().rss, process.num_fds()
        queue_jobs(daisy, project, service, JOBS)
        wait_until(lambda: time.sleep(1) or len(temporal.workflows()) >= JOBS + PAIRS + 1, 300)
        cpu = process.cpu_percent(WATCH_SECONDS)
        memory, files = process.memory_info().rss - before[0], process.num_fds() - before[1]
        print(f"  {JOBS} jobs that are out cost the service {cpu:.0f}% of a core, {memory / 1e6:.0f} MB, {files} files")
        started = time.perf_counter()
        begun = work_through_trouble(service, temporal, JOBS, KILLS)
        seconds = time.perf_counter() - started
        print(f"  {KILLS} workers killed, Temporal restarted: {JOBS} results of {begun} jobs begun, in {seconds:.0f} s")


def dispatch_cost(daisy, project, service):
    project.write("file", "content")
    project.commit()
    home = Home(daisy.home)
    workflow = Workflow(path="", benchmarks=[BenchmarkSpec(name="nothing", command="true", measurements=1)])
    side = SideSpec(workflow=workflow, source=WorkingTree(folder=str(project.path)))

    def seconds(partition):
        context, started = JobContext(home, load_settings(home), daisy.folder / "log"), time.perf_counter()
        result = execute_anywhere(JobSpec(run=None, partition=partition, head=side), context)
        assert result.status == "ok", result.error
        return time.perf_counter() - started

    with contextlib.closing(Worker(service, "alone")):
        seconds("pis")  # It connects.
        compare("an empty job on a fleet, over here", lambda: seconds("pis"), lambda: seconds("here"), PAIRS)
