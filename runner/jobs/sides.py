"""Opening and closing the place where a job's steps run."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from runner.config.home import Home
from runner.config.settings import Partition
from runner.deadline import Deadline
from runner.errors import DaisyError
from runner.files import remove_tree
from runner.jobs.spec import JobContext, JobSpec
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
from runner.store.lease import Lease, is_held


@contextlib.contextmanager
def open_side(job: JobSpec, partition: Partition, context: JobContext, result: JobResult) -> Iterator[Side]:
    """Check out the source and open a workspace on it. What is learnt on the way goes into `result`."""
    minutes = job.workflow.timeout
    message = f'The job was not finished after {minutes:g} minutes. Raise "timeout" if it needs longer.'
    deadline = Deadline(minutes * 60, message, context.cancelled)
    with _job_folder(context.home) as folder, _open_log(context.log) as log:
        checkout = folder / "checkout"
        checkout.mkdir()
        if job.source is not None:
            context.progress("checking out")
            result.notes += check_out(job.source, checkout, deadline, leave_out=context.home.root)
        request = WorkspaceRequest(
            partition, folder / "workspace", checkout, _data(job, context.home), context.home.root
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
            stored = [file.path for file in job.data]
            peaks = Peaks(context.home.peaks, partition, workspace.hardware, trusted=not fork)
            yield Side(
                workspace,
                _variables(job),
                log,
                deadline,
                context.progress,
                folder,
                peaks,
                stored=stored,
                files_on_host=job.source is None,
            )


@contextlib.contextmanager
def _job_folder(home: Home) -> Iterator[Path]:
    """A folder named after a lease, so that those of crashed jobs can be told from those in use."""
    with contextlib.closing(Lease(home.locks)) as lease:
        folder = home.work / lease.token
        folder.mkdir(parents=True, mode=0o700)
        try:
            for other in home.work.iterdir():
                if other != folder and not is_held(home.locks, other.name):
                    remove_tree(other)
            yield folder
        finally:
            remove_tree(folder)


@contextlib.contextmanager
def _open_log(path: Path) -> Iterator[Log]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        log = Log(file)
        try:
            yield log
        finally:
            log.end_section()


def _data(job: JobSpec, home: Home) -> dict[str, DataFile]:
    blobs = Blobs(home.blobs)
    return {
        f.path: DataFile(Path(job.data_folder, f.path) if job.data_folder else blobs.path(f.sha256), f.executable)
        for f in job.data
    }


def _variables(job: JobSpec) -> dict[str, str]:
    variables = {"CI": "true", "DAISY_PARTITION": job.partition, "ORT_DISABLE_TELEMETRY": "1"}
    variables[machine_lock.VARIABLE] = machine_lock.OFF
    if job.run:
        event = job.run.event
        variables |= {
            "DAISY_REPOSITORY": event.repository,
            "DAISY_EVENT": event.kind,
            "DAISY_COMMIT": event.commit.sha,
            "DAISY_REF": event.ref,
            "DAISY_PULL_REQUEST": str(event.pull_request or ""),
            "DAISY_RUN": str(job.run.id),
        }
    return variables
