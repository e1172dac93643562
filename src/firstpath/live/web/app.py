"""The routes. They run in the service's own event loop, so they need no locks."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute

from firstpath.live.engine import Engine
from firstpath.live.ledger import Ledger
from firstpath.live.status import Monitor
from firstpath.live.web.metrics import metrics_text
from firstpath.live.web.past import Past, Refusal
from firstpath.live.web.sockets import Sockets
from firstpath.live.web.views import json_response, site_view, tag_views

_TYPES = {".html": "text/html", ".css": "text/css", ".svg": "image/svg+xml", ".js": "text/javascript"}
_STATIC = {path.name: path for path in Path(__file__).with_name("static").iterdir() if path.suffix in _TYPES}


def make_app(engine: Engine, monitor: Monitor, history: Path | None, ledger: Ledger) -> Starlette:
    async def static(request: Request) -> Response:
        if (path := _STATIC.get(request.path_params.get("name", "index.html"))) is None:
            return Response(status_code=404)
        return Response(path.read_bytes(), media_type=_TYPES[path.suffix])

    async def floor_plan(request: Request) -> Response:
        for backdrop in engine.premises.backdrops:
            if (picture := backdrop.picture) and picture.digest == request.path_params["digest"]:
                return Response(picture.content, media_type=picture.media_type)
        return Response(status_code=404)

    async def site(request: Request) -> Response:
        return json_response(site_view(engine))

    async def tags(request: Request) -> Response:
        return json_response(tag_views(engine))

    async def tag(request: Request) -> Response:
        if not (views := tag_views(engine, request.path_params["tag"])):
            raise Refusal(404, "no such tag has been heard lately")
        return json_response(views[0] | {"links": engine.scene.links(views[0]["tag"], engine.premises.setup.body)})

    async def status(request: Request) -> Response:
        return json_response(monitor.status())

    async def health(request: Request) -> Response:
        problems = ledger.problems()
        return json_response(
            {"status": "degraded" if problems else "ok", "problems": problems}, 503 if problems else 200
        )

    async def metrics(request: Request) -> Response:
        return Response(metrics_text(monitor.status()), media_type="text/plain; version=0.0.4")

    async def refuse(request: Request, refusal: Exception) -> Response:
        return json_response({"error": refusal.args[1]}, refusal.args[0])

    sockets, past = Sockets(engine, monitor, ledger), Past(engine, history)
    routes = [
        Route("/", static),
        Route("/static/{name}", static),
        Route("/floor-plan/{digest}", floor_plan),
        Route("/api/site", site),
        Route("/api/tags", tags),
        Route("/api/tags/{tag:path}", tag),
        Route("/api/status", status),
        Route("/api/events", past.events),
        Route("/api/history", past.fixes),
        Route("/api/history/span", past.span),
        Route("/api/history/zones", past.zones),
        Route("/api/history/heat", past.heat),
        Route("/health", health),
        Route("/metrics", metrics),
        WebSocketRoute("/api/stream", sockets.stream),
        WebSocketRoute("/map", sockets.map),
    ]
    return Starlette(routes=routes, exception_handlers={Refusal: refuse})
