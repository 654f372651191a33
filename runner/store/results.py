"""One JSON file and one log for each job. They are the lasting record; the database only indexes them."""

from collections.abc import Callable, Iterator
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
        write_file(self._file(run, position), to_json(result), durable=True)

    def of(self, run: Run) -> RunResults:
        """A job without a readable result is given as its state, so one damaged file harms nothing else."""
        positions = range(len(run.jobs))
        logs = [str(self.log(run.info.id, position)) for position in positions]
        return RunResults(run, [self._result_or_state(run, position) for position in positions], logs)

    def all(self, but: Callable[[int, int], bool]) -> Iterator[tuple[int, JobResult]]:
        """Each with its position in its run, oldest first. `but` is given the run and the position."""
        names = ((file.parent.name, file.stem) for file in self._folder.glob("*/*.json"))
        for run, position in sorted((int(run), int(at)) for run, at in names if f"{run}{at}".isdecimal()):
            if not but(run, position) and (result := _read(self._file(run, position))):
                yield position, result

    def _file(self, run: int, position: int) -> Path:
        return self.log(run, position).with_suffix(".json")

    def _result_or_state(self, run: Run, position: int) -> JobResult:
        job, notes = run.jobs[position], []
        if job.status not in UNFINISHED:
            if stored := _read(self._file(run.info.id, position)):
                return stored
            notes.append(f"Its result, {run.info.id}/{position}.json, is missing or damaged.")
        return JobResult(run=run.info, partition=job.partition, status=job.status, error=job.error, notes=notes)


def _read(file: Path) -> JobResult | None:
    try:
        content = file.read_bytes()
        if (found := msgspec.json.decode(content, type=_Versioned).format) > FORMAT:
            raise DaisyError(f"{file} has format {found}, and this version reads up to {FORMAT}. Upgrade daisy-runner.")
        return msgspec.json.decode(content, type=JobResult)
    except (FileNotFoundError, msgspec.MsgspecError):
        return None
