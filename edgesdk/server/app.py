"""The routes."""

import asyncio
import base64
import hashlib
import logging
import re
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from importlib import resources
from typing import Any

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp, Receive, Scope, Send

from edgesdk._version import __version__
from edgesdk.detector import Detector
from edgesdk.errors import EdgeSDKError
from edgesdk.server import schema
from edgesdk.server.access import check_caller
from edgesdk.server.activity import Activity
from edgesdk.server.bodies import Limits, Query, read_body
from edgesdk.server.refusals import STATUS, Refusal, reason_for

logger = logging.getLogger(__name__)

_PRIVATE = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def create_app(
    detector: Detector,
    activity: Activity,
    pool: Executor,
    limits: Limits,
    token: str | None,
    problems: Mapping[str, str],
) -> ASGIApp:
    """`pool` runs the inspections. `problems` has a message for a failed `reload`, and for a failing `source`."""
    # FastAPI's own pages of documentation would load scripts from the internet.
    app = FastAPI(title="edgesdk", version=__version__, openapi_url=None, redirect_slashes=False)
    admitted = inspecting = 0

    async def checked_caller(request: Request) -> None:
        check_caller(request.headers, token)

    def refusal(error: Exception) -> Response:
        reason = reason_for(error)
        headers = {"busy": {"Retry-After": "1"}, "no_token": {"WWW-Authenticate": "Bearer"}}.get(reason, {})
        return _json({"error": str(error), "reason": reason}, STATUS[reason], headers)

    @app.exception_handler(Refusal)
    async def refuse(_: Request, error: Refusal) -> Response:
        return refusal(error)

    def inspect(query: Query, body: bytes, start: float) -> Response:
        frame = None
        try:
            frame = query.frame(body, limits, detector.settings.bit_depth)
            # Alone, a frame gets all cores. Among others, each gets its share.
            found = detector.predict(frame, bulk=inspecting > 1)
        except Exception as error:
            if not isinstance(error, EdgeSDKError):
                logger.exception("A frame was not inspected.")
            activity.refused(reason_for(error), str(error), frame)
            return refusal(error)
        activity.inspected(frame, found, time.perf_counter() - start)
        return _json(found.to_dict())

    @app.post("/predict", summary="Inspect one frame", openapi_extra=schema.PREDICT)
    async def predict(request: Request) -> Response:
        """Only the status 200 means that the frame was inspected."""
        nonlocal admitted, inspecting
        start = time.perf_counter()
        check_caller(request.headers, token)
        query = Query.of(request.query_params)
        if admitted >= limits.queue:
            raise Refusal("busy", f"{limits.queue} requests are waiting already (--max-queue). Try again.")
        admitted += 1
        try:
            body = await read_body(request, limits)
            inspecting += 1
            try:
                return await asyncio.get_running_loop().run_in_executor(pool, inspect, query, body, start)
            finally:
                inspecting -= 1
        finally:
            admitted -= 1

    private: dict[str, Any] = {"dependencies": [Depends(checked_caller)]}

    @app.get("/health", summary="What is running, and whether it works", **private)
    async def health() -> Response:
        """The status is 503 while the camera of --source fails. After a failed reload, the old bundle still works."""
        status = "failing" if "source" in problems else "ok"
        state = {"status": status, **activity.running(), "names": detector.names, "problems": dict(problems)}
        return _json(state, 200 if status == "ok" else 503)

    @app.get("/metrics", summary="Metrics for Prometheus", response_class=Response, **private)
    def metrics() -> Response:
        return Response(activity.metrics(), media_type=CONTENT_TYPE_LATEST, headers=_PRIVATE)

    @app.get("/openapi.json", include_in_schema=False, **private)
    def openapi() -> Response:
        return _json(app.openapi() | schema.shared(needs_token=token is not None))

    @app.get("/recent", include_in_schema=False, **private)
    def recent() -> Response:
        return _json({**activity.summary(), **activity.running(), "problems": dict(problems)})

    @app.get("/recent/{number}", include_in_schema=False, **private)
    def picture(number: int) -> Response:
        jpeg = activity.picture(number)
        return Response(jpeg, 200 if jpeg else 404, _PRIVATE, "image/jpeg")

    text = resources.files("edgesdk.server").joinpath("page.html").read_text("utf-8")
    script = base64.b64encode(hashlib.sha256(re.split("</?script>", text)[1].encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{script}'; style-src 'unsafe-inline'; connect-src 'self'; "
        "frame-ancestors 'none'"
    )

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        """It holds no data, so it needs no token. It asks for one."""
        return Response(text, media_type="text/html", headers=_PRIVATE | {"Content-Security-Policy": policy})

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """FastAPI's routing and middleware would add a tenth to the time of a frame, so frames go round them."""
        if (scope.get("method"), scope.get("path")) != ("POST", "/predict"):
            return await app(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await predict(request)
        except Refusal as error:
            activity.refused(error.reason, str(error))
            response = refusal(error)
        return await response(scope, receive, send)

    return dispatch


def _json(content: object, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    return Response(msgspec.json.encode(content), status, {**_PRIVATE, **headers}, "application/json")
