"""`daisy profile` and `daisy compare`: one benchmark, no repository."""

import re
import tempfile
import time
from pathlib import Path

from runner.config.home import Home
from runner.config.settings import Settings
from runner.gates.decision import decide
from runner.jobs.execute import execute
from runner.jobs.spec import JobContext, JobSpec, SideSpec
from runner.measure.side import Progress
from runner.report.site import Site
from runner.results.run import JobResult
from runner.store.blobs import Blobs
from runner.store.database import refuse_newer
from runner.workflow.spec import BenchmarkSpec, Workflow


def measure_one(
    spec: BenchmarkSpec,
    home: Home,
    settings: Settings,
    *,
    partition: str | None,
    timeout: float,
    output: Path | None,
    progress: Progress,
    base: BenchmarkSpec | None = None,
) -> JobResult:
    """The job that measured it. Its one benchmark holds any failure, and the path of the page."""
    refuse_newer(home.database)
    name = settings.partition(partition or settings.partitions_for([])[0]).name
    site = Site(output or home.profiles, Blobs(home.blobs).path)
    site.write_assets()

    def side(benchmark: BenchmarkSpec) -> SideSpec:
        return SideSpec(workflow=Workflow(path="", timeout=timeout, benchmarks=[benchmark]), source=None)

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        job = JobSpec(run=None, partition=name, head=side(spec), base=side(base) if base else None)
        job.pairs = {spec.name: base.name} if base else {}
        result = execute(job, JobContext(home, settings, log, progress))
        [benchmark] = result.benchmarks
        if base or benchmark.quantization:  # A model that is only profiled is described, and not judged.
            decide([benchmark], {spec.name: spec})
            result.settle()
        if benchmark.status == "skipped":
            benchmark.status, benchmark.error, benchmark.bad_input = result.status, result.error, result.bad_input
        stem = re.sub(r"[^\w-]+", "-", spec.name)[:50]
        page = "index" if output else f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
        benchmark.report = str(site.write_profile(page, result, log).resolve())
    return result
