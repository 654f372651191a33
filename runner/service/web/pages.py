"""The pages that show the present: the queue, the storage, and a benchmark's badge."""

import os

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runner.report.badge import Badge
from runner.report.site import badge_path, render
from runner.results.record import UNFINISHED
from runner.service.site.tips import Tips
from runner.service.web.context import Context
from runner.service.web.replies import document, page

LISTED_RUNS, LISTED_FILES = 200, 2000


class Pages:
    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store

    def health(self, _request: Request) -> Response:
        self._store.repositories.names()
        if not self._context.is_healthy():
            raise HTTPException(503, "The queue is not being worked on. The service's output says why.")
        return document({"status": "ok"})

    def queue(self, request: Request) -> Response:
        store, runs = self._store, self._store.runs.unfinished()
        jobs = [(run, at, job) for run in runs for at, job in enumerate(run.jobs) if job.status in UNFINISHED]
        jobs.sort(key=lambda j: (UNFINISHED.index(j[2].status), j[0].info.event.kind != "pull_request", j[0].info.id))
        failing = [repository for repository in store.repositories.all() if repository.error]
        values = {"failing": failing, "unsent": store.outbox.waiting(), "signed_in": request.state.signed_in}
        return page(request, "service/queue.html", 200, jobs=jobs[:LISTED_RUNS], count=len(jobs), **values)

    def log(self, request: Request) -> Response:
        run = self._store.runs.get(request.path_params["run"])
        if request.path_params["job"] >= len(run.jobs):
            raise HTTPException(404, f"Run {run.info.id} has no such job.")
        file = self._store.results.log(run.info.id, request.path_params["job"])
        return Response((file.exists() and file.read_bytes()) or b"Nothing was printed yet.\n", media_type="text/plain")

    def storages(self, request: Request) -> Response:
        files = {name: self._store.storage(name).files() for name in self._store.repositories.names()}
        return page(request, "service/storages.html", files=files)

    def storage(self, request: Request) -> Response:
        name = self._store.repositories.get(request.path_params["name"]).name
        values = {"name": name, "files": self._store.storage(name).files(), "most_listed": LISTED_FILES}
        limit = int(self._context.settings().site.max_upload_gb * 1e9)
        return page(request, "service/storage.html", 200, limit=limit, **values)

    def badge(self, request: Request) -> Response:
        """Of the default branch, and of the partition and workflow measured last, unless the query names others."""
        name, benchmark, asked = request.path_params["name"], request.path_params["benchmark"], request.query_params
        branch = asked.get("branch") or Tips(self._store, name, self._store.repositories.find(name)).default_branch()
        known = self._store.history.series(name)
        for series in (*known, *(former for each in known for former in each.former)):
            file = self._store.home.site / badge_path(series)
            if (
                (series.benchmark, series.branch) == (benchmark, branch or series.branch)
                and asked.get("partition") in (None, series.partition)
                and asked.get("workflow") in (None, series.workflow, os.path.basename(series.workflow))
                and file.exists()
            ):
                return Response(file.read_bytes(), media_type="image/svg+xml")
        return Response(render("badge.svg", "", badge=Badge.of(benchmark, None)), media_type="image/svg+xml")
