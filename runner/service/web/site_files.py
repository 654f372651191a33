"""Serving the static site."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from runner.service.web.replies import page, path_of, with_tools
from runner.store.store import Store


class SiteFiles(StaticFiles):
    def __init__(self, store: Store) -> None:
        super().__init__(directory=store.home.site, html=True)
        self._store = store

    async def get_response(self, path: str, scope: Scope) -> Response:
        request = Request(scope)
        try:
            reply = await super().get_response(path, scope)
            if reply.status_code == 307:  # To a folder's own address. An absolute one would leave a proxy behind.
                reply.headers["location"] = f"./{quote(path_of(request).rpartition('/')[2])}/"
            return reply
        except HTTPException as error:
            if error.status_code != 404:
                raise
        commit = re.fullmatch(r"repositories/([^/]+)/commits/(\w+)\.html", path_of(request))
        if commit and self._store.runs.of_commit(commit[1], commit[2]):
            text = "This commit's page will be written when the benchmark that is being timed has ended."
            return page(request, "service/problem.html", 202, text=text, waiting=True)
        raise HTTPException(404, "There is nothing at this address.")

    def file_response(
        self, full_path: "str | os.PathLike[str]", stat_result: os.stat_result, scope: Scope, status_code: int = 200
    ) -> Response:
        if Path(full_path).suffix == ".html":
            return HTMLResponse(with_tools(Request(scope), Path(full_path).read_bytes()), status_code)
        return super().file_response(full_path, stat_result, scope, status_code)
