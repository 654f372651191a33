"""`daisy watch`: poll every repository, work through the queue, and again."""

import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from runner.config.loading import load_settings
from runner.errors import DaisyError
from runner.results.record import UNFINISHED
from runner.results.run import Run
from runner.service.planning import plan_from_mirror
from runner.service.polling import poll
from runner.service.publishing import publish
from runner.service.scheduler import Scheduler
from runner.store.lease import Lease

QUEUE_SECONDS = 1.0


@dataclass
class Watcher:
    scheduler: Scheduler
    on_run: Callable[[Run], None] = lambda _: None
    """Told of each run that has ended or waits for approval."""
    on_error: Callable[[str], None] = lambda _: None
    errors: dict[str, str] = field(default_factory=dict)
    """Why the last poll failed, by repository."""
    _settings_error: str = ""

    def once(self) -> None:
        with contextlib.closing(Lease(self.scheduler.store.home.locks)) as lease:
            self._poll_all()
            while self._work(lease):
                pass

    def forever(self, interval: float) -> None:
        """Polls fall between jobs, so a fetch never runs beside a measurement of ours."""
        with contextlib.closing(Lease(self.scheduler.store.home.locks)) as lease:
            while True:
                self._poll_all()
                next_poll = time.monotonic() + interval
                while True:
                    if not self._work(lease):
                        time.sleep(min(QUEUE_SECONDS, interval))
                    if time.monotonic() >= next_poll:
                        break

    def _poll_all(self) -> None:
        store = self.scheduler.store
        touched = store.queue.recover()
        before, self.errors = self.errors, {}
        self._reload_settings()
        for repository in store.repositories.all():
            try:
                touched += poll(store, self.scheduler.settings, repository.name)
            except (DaisyError, OSError) as error:
                self.errors[repository.name] = str(error)
                if before.get(repository.name) != str(error):
                    self.on_error(str(error))
        if touched or before != self.errors or not store.home.site.exists():
            publish(store, touched)
        for run_id in dict.fromkeys(touched):
            self._tell(run_id)

    def _work(self, lease: Lease) -> bool:
        store = self.scheduler.store
        claimed = store.queue.claim(lease.token)
        if claimed:
            self._reload_settings()
            try:
                self.scheduler.work_on(*claimed, functools.partial(plan_from_mirror, store))
            finally:
                self._tell(claimed[0].info.id)
        return claimed is not None

    def _reload_settings(self) -> None:
        """A config.yml that has become invalid is reported once, and the last good one stays in use."""
        try:
            self.scheduler = replace(self.scheduler, settings=load_settings(self.scheduler.store.home))
        except DaisyError as error:
            if str(error) != self._settings_error:
                self.on_error(str(error))
            self._settings_error = str(error)

    def _tell(self, run_id: int) -> None:
        run = self.scheduler.store.runs.get(run_id)
        if run.status == "waiting" or run.status not in UNFINISHED:
            self.on_run(run)
