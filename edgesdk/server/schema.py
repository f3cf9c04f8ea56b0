"""The parts of the OpenAPI document that FastAPI cannot work out, since some routes read their own requests."""

from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from edgesdk import records
from edgesdk.server.bodies import ChunkQuery, Named, Query
from edgesdk.server.refusals import STATUS, Reason


class Result(records.Result, kw_only=True):
    """The frame was inspected. With no detections, nothing was found."""

    model: str | UnsetType = UNSET
    part: str | UnsetType | None = UNSET
    time: str | UnsetType = UNSET


class Rows(Struct, forbid_unknown_fields=False):
    """Rows of a strip. They have either an error, or the fields of a Result with y counted from first_row."""

    first_row: int
    rows: int
    error: str | UnsetType = UNSET
    reason: Reason | UnsetType = UNSET
    detections: list[records.Detection] | UnsetType = UNSET


class Strip(Struct, forbid_unknown_fields=True, kw_only=True):
    """Every defect that begins before settled_row has been given."""

    next_row: int | UnsetType = UNSET
    settled_row: int | UnsetType = UNSET
    parts: list[Rows] | UnsetType = UNSET
    model: str | UnsetType | None = UNSET
    part: str | UnsetType | None = UNSET
    time: str | UnsetType = UNSET


class Error(Strip):
    """The frame, or some rows of a strip, were not inspected."""

    error: str
    reason: Reason


(_RESULT, _STRIP, _ERROR), _SCHEMAS = msgspec.json.schema_components(
    [Result, Strip, Error], ref_template="#/components/schemas/{name}"
)
_BODY = {
    "description": "An image file; or raw pixels, row by row, with the low byte of a 16-bit sample first.",
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


def _response(status: int, inspected: object) -> dict[str, Any]:
    reasons = ", ".join(reason for reason in STATUS if STATUS[reason] == status)
    description, schema = (f"Not inspected: {reasons}", _ERROR) if reasons else ("Inspected", inspected)
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _operation(name: str, query: type[Named], inspected: object) -> dict[str, Any]:
    fields = msgspec.json.schema(query)["$defs"][query.__name__]
    return {
        "operationId": name,
        "parameters": [
            {"name": field, "in": "query", "required": field in fields["required"], "schema": schema}
            for field, schema in fields["properties"].items()
        ],
        "responses": {str(status): _response(status, inspected) for status in (200, *STATUS.values())},
        **({"requestBody": _BODY} if issubclass(query, Query) else {}),
    }


OPERATIONS = {
    "/predict": _operation("predict", Query, _RESULT),
    "/strip": _operation("add_chunk", ChunkQuery, _STRIP),
    "/strip/open": _operation("still_open", Named, _STRIP),
    "/strip/end": _operation("end_strip", Named, _STRIP),
}


def shared(needs_token: bool) -> dict[str, Any]:
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    security: list[object] = [{"token": []}] if needs_token else []
    return {"components": {"schemas": _SCHEMAS, "securitySchemes": schemes}, "security": security}
