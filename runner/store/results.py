"""One JSON file and one log for each job. They are the lasting record; the database only indexes them."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from runner.errors import DaisyError
from runner.files import write_file
from runner.results.record import FORMAT, UNFINISHED, to_json
from runner.results.run import JobResult, Run, RunResults


class _Versioned(msgspec.Struct):
    format: int


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def log(self, run: int, position: int) -> Path:
        return self._folder / str(run) / f"{position}.log"

    def save(self, run: int, position: int, result: JobResult) -> None:
        write_file(self.log(run, position).with_suffix(".json"), to_json(result), durable=True)

    def of(self, run: Run) -> RunResults:
        """A job that has no result yet is given as its state."""
        logs = [self.log(run.info.id, position) for position in range(len(run.jobs))]
        jobs = [
            _read(log.with_suffix(".json"))
            if job.status not in UNFINISHED and log.with_suffix(".json").exists()
            else JobResult(run=run.info, partition=job.partition, status=job.status, error=job.error)
            for job, log in zip(run.jobs, logs, strict=True)
        ]
        return RunResults(run, jobs, [str(log) for log in logs])

    def all(self) -> Iterator[tuple[int, JobResult]]:
        """Every result with its position in its run, oldest first."""
        files = self._folder.glob("[0-9]*/[0-9]*.json")
        for file in sorted(files, key=lambda file: (int(file.parent.name), int(file.stem))):
            yield int(file.stem), _read(file)


def _read(file: Path) -> JobResult:
    content = file.read_bytes()
    try:
        if (found := msgspec.json.decode(content, type=_Versioned).format) > FORMAT:
            raise DaisyError(f"{file} has format {found}, and this version reads up to {FORMAT}. Upgrade daisy-runner.")
        return msgspec.json.decode(content, type=JobResult)
    except msgspec.MsgspecError as error:
        raise DaisyError(f"{file} is damaged ({error}). Restore it from a backup, or remove it.") from None
