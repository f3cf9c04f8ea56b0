"""The routes that inspect. Whatever happens to a frame there, it is recorded and answered."""

import time
from collections.abc import Callable
from typing import Any

from starlette.requests import Request

from edgesdk.images.frame import Frame
from edgesdk.server.access import check_caller
from edgesdk.server.activity import Activity
from edgesdk.server.bodies import MOST_PART_CHARACTERS, ChunkQuery, Limits, Named, Query, read_body
from edgesdk.server.models import Model
from edgesdk.server.refusals import Refusal, reply_for
from edgesdk.server.strips import Reply, Strips
from edgesdk.server.verdicts import Verdict
from edgesdk.server.workers import Workers
from edgesdk.writers.text import local_time


class Inspection:
    """A reply that has a `reason` is a refusal."""

    def __init__(self, activity: Activity, workers: Workers, limits: Limits, token: str | None) -> None:
        self._activity, self._workers, self._limits, self._token = activity, workers, limits, token
        self._models, self.strips = activity.models, Strips(activity)

    async def predict(self, request: Request) -> Reply:
        """Inspect one frame. Only the status 200 means that it was inspected."""
        start = time.perf_counter()

        def inspect(model: Model, query: Query, frame: Frame) -> Reply:
            # Alone, a frame gets all cores. Among others, of whatever model, each gets its share.
            found = model.detector.predict(frame, bulk=self._workers.jobs > 1)
            model.demand(query.bundle_id, found.bundle_id)  # it may have been swapped meanwhile
            reply = found.to_dict()
            self._activity.record(Verdict(model, query.part, found, frame, time.perf_counter() - start))
            return reply

        return await self._with_frame(request, Query, inspect)

    async def add_chunk(self, request: Request) -> Reply:
        """Add a chunk to a strip. With any status but 200, some rows were not inspected."""

        def add(model: Model, query: ChunkQuery, chunk: Frame) -> Reply:
            return self.strips.add((model, query.part), query.first_row, chunk, query.bundle_id)

        return await self._with_frame(request, ChunkQuery, add)

    async def still_open(self, request: Request) -> Reply:
        """The defects after `settled_row`, as far as they are known. The strip goes on, and gives them again."""
        return await self._with_strip(request, self.strips.still_open)

    async def end_strip(self, request: Request) -> Reply:
        """End a strip, and get its last parts."""
        return await self._with_strip(request, self.strips.end)

    async def _with_frame(
        self, request: Request, kind: type[Query], use: Callable[[Model, Any, Frame], Reply]
    ) -> Reply:
        meant, part = self._subject(request)

        def refused(error: Exception, frame: Frame | bytes | None = None) -> Reply:
            self._activity.record(Verdict(meant, part, error, frame))
            return reply_for(error)

        def decode_and_use() -> Reply:
            frame = None
            try:
                frame = query.frame(body, self._limits, model.detector.settings.bit_depth)
                model.demand(query.bundle_id)
                return use(model, query, frame)
            except Exception as error:
                return refused(error, frame or body or None)

        try:
            check_caller(request.headers, self._token)
        except Refusal as refusal:  # a stranger changes neither the page nor the health
            self._activity.metrics.count(Verdict(meant, None, refusal))
            return reply_for(refusal)
        try:
            query = kind.of(request.query_params)
            model = self._models.pick(query.model)
            with self._workers.place():
                body = await read_body(request, self._limits)
                reply = await self._workers.run(decode_and_use)
        except Refusal as refusal:
            reply = refused(refusal)
        return reply | self._stamp(request)

    async def _with_strip(self, request: Request, use: Callable[[tuple[Model, str | None]], Reply]) -> Reply:
        try:
            check_caller(request.headers, self._token)
        except Refusal as refusal:
            return reply_for(refusal)
        try:
            query = Named.of(request.query_params)
            key = self._models.pick(query.model), query.part
            with self._workers.place():
                reply = await self._workers.run(lambda: use(key))
        except Exception as error:
            reply = reply_for(error)
        return reply | self._stamp(request)

    def _subject(self, request: Request) -> tuple[Model | None, str | None]:
        """As far as can be told, even from a query that is not valid."""
        part = request.query_params.get("part")
        return self._models.meant_by(request.query_params.get("model")), part and part[:MOST_PART_CHARACTERS]

    def _stamp(self, request: Request) -> Reply:
        """Without a model or a part in the request, the reply is just the result's `to_dict()`."""
        model, part = self._subject(request)
        if part is None and "model" not in request.query_params:
            return {}
        return {"model": model and model.name, "part": part, "time": local_time(time.time())}
