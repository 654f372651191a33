"""Giving a browser its cookie, and taking it back."""

import time
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from runner.service.web import bodies
from runner.service.web.context import Context
from runner.service.web.replies import page
from runner.service.web.sessions import SESSION_SECONDS

MAX_BYTES = 8192


class SigningIn:
    def __init__(self, context: Context) -> None:
        self._token, self._sessions = context.token, context.sessions

    async def sign_in(self, request: Request) -> Response:
        """By the form, which takes the token, or by the link that `daisy serve` prints."""
        if request.method == "POST":
            fields = await bodies.form(request, MAX_BYTES)
            wanted = fields.get("next", "")
            if self._token.is_value(fields.get("token", "")):
                return self._start_session(request, wanted)
            return page(request, "service/sign_in.html", 401, next=wanted, wrong="token")
        code, wanted = request.query_params.get("code"), request.query_params.get("next", "")
        if code is None or request.method == "HEAD":
            return page(request, "service/sign_in.html", next=wanted, wrong=None)
        if self._sessions.use_code(code, time.time()):
            return self._start_session(request, wanted)
        if request.state.signed_in:
            return _redirect(wanted)
        return page(request, "service/sign_in.html", 401, next=wanted, wrong="link")

    async def sign_out(self, request: Request) -> Response:
        self._revoke(request)
        reply = _redirect("")
        reply.delete_cookie(self._sessions.cookie)
        return reply

    def _start_session(self, request: Request, wanted: str) -> Response:
        self._revoke(request)  # The browser forgets its earlier cookie, and so could never sign that one out.
        reply, session = _redirect(wanted), self._sessions.start(time.time())
        # Lax lets a link from the forge through. No other site can send a PUT or a DELETE, or a form's proof.
        secure = request.headers.get("origin", "").startswith("https:")
        reply.set_cookie(self._sessions.cookie, session, SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")
        return reply

    def _revoke(self, request: Request) -> None:
        self._sessions.revoke(request.cookies.get(self._sessions.cookie, ""))


def _redirect(path: str) -> Response:
    return RedirectResponse(f"./{quote(path.lstrip('/'))}", 303)
