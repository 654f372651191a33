"""Giving a browser its cookie, and taking it back."""

import time
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from runner.service.web import bodies
from runner.service.web.context import Context
from runner.service.web.replies import page
from runner.service.web.token import SESSION_SECONDS

MOST_BYTES = 8192


class SigningIn:
    def __init__(self, context: Context) -> None:
        self._token = context.token

    async def sign_in(self, request: Request) -> Response:
        if request.method != "POST":
            return page(request, "service/sign_in.html", next=request.query_params.get("next", ""), wrong=False)
        fields = await bodies.form(request, MOST_BYTES)
        given, wanted = (fields.get(name, "") for name in ("token", "next"))
        if not self._token.is_value(given):
            return page(request, "service/sign_in.html", 401, next=wanted, wrong=True)
        reply = RedirectResponse(f"./{quote(wanted.lstrip('/'))}", 303)
        # Lax lets a link from the forge through. No other site can send a PUT or a DELETE, or a form's proof.
        secure = request.headers.get("origin", "").startswith("https:")
        session = self._token.new_session(time.time())
        reply.set_cookie(self._token.cookie, session, SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")
        return reply

    async def sign_out(self, _request: Request) -> Response:
        reply = RedirectResponse("./", 303)
        reply.delete_cookie(self._token.cookie)
        return reply
