"""The routes."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp, Receive, Scope, Send

from edgesdk._version import __version__
from edgesdk.server import schema
from edgesdk.server.access import check_caller
from edgesdk.server.activity import Activity
from edgesdk.server.inspection import Inspection
from edgesdk.server.refusals import STATUS, Refusal, reply_for

_PRIVATE = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_HEADERS = {"busy": {"Retry-After": "1"}, "no_token": {"WWW-Authenticate": "Bearer"}}


def create_app(inspection: Inspection, activity: Activity, token: str | None) -> ASGIApp:
    # FastAPI's own pages of documentation would load scripts from the internet.
    app = FastAPI(title="edgesdk", version=__version__, openapi_url=None, redirect_slashes=False)
    inspecting = {
        ("POST", "/predict"): inspection.predict,
        ("POST", "/strip"): inspection.add_chunk,
        ("GET", "/strip/open"): inspection.still_open,
        ("POST", "/strip/end"): inspection.end_strip,
    }
    for (method, path), route in inspecting.items():
        app.add_api_route(path, route, methods=[method], response_model=None, openapi_extra=schema.OPERATIONS[path])

    async def checked_caller(request: Request) -> None:
        check_caller(request.headers, token)

    @app.exception_handler(Refusal)
    async def refuse(_: Request, error: Refusal) -> Response:
        return _answer(reply_for(error))

    private: dict[str, Any] = {"dependencies": [Depends(checked_caller)]}

    @app.get("/health", summary="What is running, and whether it works", **private)
    async def health() -> Response:
        """`status` is ok, degraded or failing. The last means that parts are not being inspected, and gives 503."""
        state = activity.health()
        return _json(state, 503 if state["status"] == "failing" else 200)

    @app.get("/metrics", summary="Metrics for Prometheus", response_class=Response, **private)
    def metrics() -> Response:
        return Response(activity.metrics.for_prometheus(), media_type=CONTENT_TYPE_LATEST, headers=_PRIVATE)

    @app.get("/openapi.json", include_in_schema=False, **private)
    def openapi() -> Response:
        return _json(app.openapi() | schema.shared(needs_token=token is not None))

    @app.get("/recent", include_in_schema=False, **private)
    def recent(pictures_after: int | None = None) -> Response:
        return _json(activity.for_page(pictures_after))

    text = resources.files("edgesdk.server").joinpath("page.html").read_text("utf-8")
    script = base64.b64encode(hashlib.sha256(re.split("</?script>", text)[1].encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{script}'; style-src 'unsafe-inline'; connect-src 'self'; "
        "img-src data:; frame-ancestors 'none'"
    )

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        """It holds no data, so it needs no token. It asks for one."""
        return Response(text, media_type="text/html", headers=_PRIVATE | {"Content-Security-Policy": policy})

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """FastAPI's routing and middleware would add a tenth to the time of a frame, so frames go round them."""
        route = inspecting.get((scope["method"], scope["path"]))
        responder = _answer(await route(Request(scope, receive))) if route else app
        await responder(scope, receive, send)

    return dispatch


def _answer(reply: Mapping[str, Any]) -> Response:
    reason = reply.get("reason")
    return _json(reply, STATUS[reason], _HEADERS.get(reason, {})) if reason else _json(reply)


def _json(content: object, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    try:
        body = msgspec.json.encode(content)
    except UnicodeEncodeError:  # a file's name in another encoding
        body = json.dumps(content, default=msgspec.to_builtins).encode()
    return Response(body, status, {**_PRIVATE, **headers}, "application/json")
