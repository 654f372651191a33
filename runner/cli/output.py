"""What commands print: JSON documents, progress, and runs."""

import re
import shutil
import sys
import time
from typing import TYPE_CHECKING, Any

import msgspec

from runner.config.home import Home
from runner.config.loading import load_settings
from runner.config.settings import Settings
from runner.report import terminal
from runner.report.site import page_of
from runner.results.record import FORMAT, to_json
from runner.results.run import Run
from runner.store.store import Store

if TYPE_CHECKING:
    from runner.service.runs.executor import Executor


REPEAT_SECONDS = 5


def print_json(document: object) -> None:
    sys.stdout.buffer.write(to_json(document) + b"\n")
    sys.stdout.buffer.flush()


def settings_of(home: Home) -> Settings:
    settings = load_settings(home)
    for warning in settings.warnings:
        terminal.say(warning, "yellow", stderr=True)
    return settings


class ProgressLine:
    """One line on stderr, rewritten in place. It has no spinner: a thread of ours would disturb the timing."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._topic, self._since = "", 0.0

    def __call__(self, text: str) -> None:
        text = terminal.plain(text).plain.replace("\n", " ")
        topic = re.sub(r"round \d+", "", text)
        if self._live:
            width = shutil.get_terminal_size().columns - 2
            print(f"\r\x1b[K{'…' * (len(text) > width)}{text[-width:]}", end="", file=sys.stderr, flush=True)
        elif topic != self._topic or time.monotonic() - self._since > REPEAT_SECONDS:
            self._topic, self._since = topic, time.monotonic()
            print(text, file=sys.stderr, flush=True)

    def say(self, text: str, style: str = "") -> None:
        """A line that stays."""
        self.clear()
        terminal.say(text, style, stderr=True)

    def clear(self) -> None:
        if self._live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


class RunPrinter:
    """Prints runs as they end or, for --json, all together."""

    def __init__(self, store: Store, as_json: bool, top: int = 0) -> None:
        self.progress = ProgressLine()
        self._store = store
        self._as_json = as_json
        self._top = top
        self._ids: dict[int, None] = {}

    def __call__(self, run: Run) -> None:
        self._ids[run.info.id] = None
        self.progress.clear()
        if not self._as_json:
            terminal.print_run(self._store.results.of(run), report_path(self._store, run), self._top)

    def problem(self, text: str) -> None:
        self.progress.say(text, "red")

    def aside(self, text: str) -> None:
        self.progress.say(text, "bold")

    def executor(self) -> "Executor":
        """One that reports here."""
        from runner.service.runs.executor import Executor

        return Executor(self._store, settings_of(self._store.home), self.progress, self.problem)

    def finish(self, **more: object) -> None:
        self.progress.clear()
        if self._as_json:
            print_json({"format": FORMAT, "runs": [run_document(self._store, run) for run in self.runs], **more})

    @property
    def runs(self) -> list[Run]:
        return [self._store.runs.get(run_id) for run_id in sorted(self._ids)]

    @property
    def all_well(self) -> bool:
        return all(
            run.status not in ("failed", "timeout", "cancelled") or _never_ran(self._store, run) for run in self.runs
        )


def report_path(store: Store, run: Run) -> str:
    return str(store.home.site / page_of(run))


def run_document(store: Store, run: Run, *, full: bool = True) -> dict[str, Any]:
    info, event = run.info, run.info.event
    jobs: list[dict[str, Any]] = [{"partition": j.partition, "status": j.status, "error": j.error} for j in run.jobs]
    if full:
        for job, result in zip(jobs, store.results.of(run).jobs, strict=True):
            job |= {k: v for k, v in msgspec.structs.asdict(result).items() if k not in ("format", "run", "error")}
            job["data"] = None if result.lacks_listing else result.data
    return {
        "id": info.id,
        "repository": event.repository,
        "workflow": info.workflow,
        "event": event.kind,
        "commit": event.commit.sha,
        "ref": event.ref,
        "pull_request": event.pull_request,
        "uncommitted": event.uncommitted is not None,
        "created": info.created,
        "status": run.status,
        "report": report_path(store, run),
        "jobs": jobs,
    }


def _never_ran(store: Store, run: Run) -> bool:
    """Cancelled before it began, as when a pull request moves on while it waits."""
    return run.status == "cancelled" and all(job.started is None for job in store.results.of(run).jobs)
