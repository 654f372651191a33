"""Who may do what. It is decided here, before any handler and before a body is read."""

import posixpath
import time
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from runner.addresses import is_loopback
from runner.service.fleet.messages import API
from runner.service.web.context import Context
from runner.service.web.replies import page, path_of, refusal, wants_page

_OPEN = ("healthz", "sign-in", "sign-out", "assets/report.css")
_PROXIED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")


class Guard:
    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app, self._context = app, context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refuse(Request(scope)) or self._app)(scope, receive, send)

    def _refuse(self, request: Request) -> Response | None:
        path, token = path_of(request), self._context.token
        if ".." in path.split("/") or "\0" in path:
            return refusal(request, HTTPException(400, 'The path has ".." or a NUL in it. Give a plain one.'))
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        has_bearer = scheme.lower() == "bearer"
        session = request.cookies.get(token.cookie, "")
        signed_in = token.is_value(given) if has_bearer else token.is_session(session, time.time())
        request.state.signed_in = signed_in
        request.state.form_proof = token.form_proof(session) if signed_in and not has_bearer else None
        if signed_in or path in _OPEN or path.startswith("hooks/"):
            return None
        for_workers = f"/{path}/".startswith(f"{API}/")
        if for_workers and has_bearer and self._context.worker_token.is_value(given):
            return None
        if (
            not (has_bearer or for_workers)
            and request.method in ("GET", "HEAD")
            and self._is_free_to_read(request, path)
        ):
            return None
        if wants_page(request):
            return page(request, "service/sign_in.html", 401, next=path, wrong=False)
        where = 'It is in the file "token" in the service\'s DAISY_HOME.'
        text = "The token is wrong." if has_bearer else 'This needs the token, as "Authorization: Bearer TOKEN".'
        return refusal(request, HTTPException(401, f"{text} {where}", {"WWW-Authenticate": "Bearer"}))

    def _is_free_to_read(self, request: Request, path: str) -> bool:
        """A public site is its reports, not its stored files."""
        public = self._context.settings().site.public
        if public and posixpath.normpath(f"/{path}").lstrip("/").partition("/")[0] not in ("api", "storage", "models"):
            return True
        return public is not False and self._context.on_loopback and _is_from_here(request)


def _is_from_here(request: Request) -> bool:
    """Not through a proxy or a tunnel, nor from a web page whose name was pointed at this machine."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname
    except ValueError:
        return False
    return is_loopback(host) and not any(name in request.headers for name in _PROXIED)
