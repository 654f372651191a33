"""Opening and closing the place where a job's steps run."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.config.home import Home
from runner.config.settings import Partition
from runner.deadline import Deadline
from runner.errors import DaisyError
from runner.jobs.folders import cache_for, job_folder
from runner.jobs.spec import JobContext, JobSpec, SideSpec
from runner.masking import Mask
from runner.measure.log import Log
from runner.measure.peaks import Peaks
from runner.measure.probe_link import install_probe
from runner.measure.side import Side
from runner.partitions import machine_lock, sandbox
from runner.partitions.registry import open_workspace
from runner.partitions.workspace import DataFile, WorkspaceRequest
from runner.results.run import JobResult
from runner.store.blobs import Blobs
from runner.store.checkout import check_out


@dataclass(frozen=True)
class Place:
    """What both sides of a job share."""

    job: JobSpec
    partition: Partition
    context: JobContext


def deadline_of(spec: SideSpec, context: JobContext) -> Deadline:
    minutes = spec.workflow.timeout
    message = f'The job was not finished after {minutes:g} minutes. Raise "timeout" if it needs longer.'
    return Deadline(minutes * 60, message, context.cancelled)


@contextlib.contextmanager
def open_side(place: Place, spec: SideSpec, deadline: Deadline, log: Log, result: JobResult) -> Iterator[Side]:
    """Check out the source and open a workspace on it. What is learnt on the way goes into `result`."""
    job, partition, context = place.job, place.partition, place.context
    typed = spec.source is None and any(benchmark.command for benchmark in spec.workflow.benchmarks)
    with job_folder(context.home) as folder:
        checkout = folder / "checkout"
        checkout.mkdir()
        if spec.source is not None:
            context.progress("checking out")
            result.notes += check_out(spec.source, checkout, deadline, leave_out=context.home.root)
        request = WorkspaceRequest(
            partition,
            folder / "workspace",
            Path.cwd() if typed else checkout,
            _data(spec, context.home),
            cache_for(job, spec, context.home, folder / "cache"),
            context.home.root,
            as_the_user=typed,
        )
        with contextlib.closing(open_workspace(request)) as workspace:
            result.hardware, result.isolated = workspace.hardware, workspace.isolates
            fork = job.run is not None and job.run.event.fork
            if job.run and fork and not workspace.isolates:
                raise DaisyError(
                    f"A fork's pull request runs only on a partition that isolates its steps, and {partition.name} "
                    f'does not. {sandbox.INSTALL}, then "daisy runs retry {job.run.id}".'
                )
            result.notes += workspace.notes
            install_probe(workspace)
            yield Side(
                workspace,
                ({} if fork else dict(context.secrets)) | _variables(job, spec),
                log,
                deadline,
                context.progress,
                folder,
                Peaks(context.home.peaks, partition, workspace.hardware, trusted=not fork),
                stored=[file.path for file in spec.data],
                files_on_host=spec.source is None,
            )


@contextlib.contextmanager
def open_log(path: Path, mask: Mask) -> Iterator[Log]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        log = Log(file, mask)
        try:
            yield log
        finally:
            log.end_section()


def _data(spec: SideSpec, home: Home) -> dict[str, DataFile]:
    blobs = Blobs(home.blobs)
    return {
        f.path: DataFile(Path(spec.data_folder, f.path) if spec.data_folder else blobs.path(f.sha256), f.executable)
        for f in spec.data
    }


def _variables(job: JobSpec, spec: SideSpec) -> dict[str, str]:
    variables = {"CI": "true", "DAISY_PARTITION": job.partition, "ORT_DISABLE_TELEMETRY": "1"}
    variables[machine_lock.VARIABLE] = machine_lock.OFF
    if job.run:
        event = job.run.event
        variables |= {
            "DAISY_REPOSITORY": event.repository,
            "DAISY_EVENT": event.kind,
            "DAISY_COMMIT": job.chosen.commit.sha if job.chosen and spec is job.base else event.commit.sha,
            "DAISY_REF": event.ref,
            "DAISY_PULL_REQUEST": str(event.pull_request or ""),
            "DAISY_RUN": str(job.run.id),
        }
    return variables
