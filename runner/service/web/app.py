"""Every route."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route

from runner.errors import DaisyError, InputError
from runner.service.web.accept_form import AcceptForm
from runner.service.web.auth import Guard, SigningIn
from runner.service.web.bodies import Finishing
from runner.service.web.context import Context
from runner.service.web.fleet_api import FleetApi
from runner.service.web.hooks import Hooks
from runner.service.web.pages import Pages
from runner.service.web.replies import refusal
from runner.service.web.site_files import SiteFiles
from runner.service.web.storage_api import StorageApi

STORAGE = "/api/repositories/{name}/storage"


def make_app(context: Context) -> Starlette:
    pages, storage, signing_in = Pages(context), StorageApi(context), SigningIn(context)

    async def refuse(request: Request, error: Exception) -> Response:
        if not isinstance(error, HTTPException | InputError):  # Its message may name this machine's files.
            context.on_error(f"{request.method} {request.scope['path']}: {error}")
            error = HTTPException(500, "The service could not do that. Its output says why.")
        return refusal(request, error)

    return Starlette(
        routes=[
            Route("/healthz", pages.health),
            Route("/hooks/{name}", Hooks(context).receive, methods=["POST"]),
            Route("/sign-in", signing_in.sign_in, methods=["GET", "POST"]),
            Route("/sign-out", signing_in.sign_out, methods=["POST"]),
            Route("/queue", pages.queue),
            Route("/runs/{run:int}/accept", AcceptForm(context).receive, methods=["GET", "POST"]),
            Route("/logs/{run:int}/{job:int}", pages.log),
            Route("/storage", pages.storages),
            Route("/storage/{name}", pages.storage),
            Route("/badges/{name}/{benchmark:path}.svg", pages.badge),
            Route(STORAGE, storage.files),
            Route(STORAGE + "/{path:path}", storage.download),
            Route(STORAGE + "/{path:path}", storage.upload, methods=["PUT"]),
            Route(STORAGE + "/{path:path}", storage.remove, methods=["DELETE"]),
            *FleetApi(context).routes,
            Mount("/", SiteFiles(context.store)),
        ],
        middleware=[Middleware(Finishing), Middleware(Guard, context)],
        exception_handlers=dict.fromkeys((HTTPException, DaisyError, OSError), refuse),
    )
