"""The button on a commit's page that accepts a run."""

import functools
import hmac
from urllib.parse import quote

import anyio.to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from runner.report.site import page_of
from runner.service.runs.acceptance import accept
from runner.service.web import bodies
from runner.service.web.context import Context

MAX_BYTES = 16_384
NO_NAME = "a signed-in user"


class AcceptForm:
    def __init__(self, context: Context) -> None:
        self._store = context.store

    async def receive(self, request: Request) -> Response:
        """A GET changes nothing. It comes from a browser that had to sign in again, and leads back to the form."""
        run_id = request.path_params["run"]
        if request.method == "POST":
            fields = await bodies.form(request, MAX_BYTES)
            proof = request.state.form_proof
            if proof and not hmac.compare_digest(fields.get("proof", "").encode(), proof.encode()):
                raise HTTPException(403, "This form did not come from the commit's page. Load that page again.")
            reason, by = fields.get("reason", ""), fields.get("by", "").strip() or NO_NAME
            await anyio.to_thread.run_sync(functools.partial(accept, self._store, run_id, reason, [], by))
        run = await anyio.to_thread.run_sync(self._store.runs.get, run_id)
        return RedirectResponse(f"../../{quote(page_of(run))}", 303)
