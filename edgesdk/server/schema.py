"""The parts of the OpenAPI document that FastAPI cannot work out, since `/predict` reads its own request."""

from typing import Any

import msgspec
from msgspec import Struct

from edgesdk.records import Result
from edgesdk.server.bodies import Query
from edgesdk.server.refusals import STATUS, Reason


class Error(Struct, forbid_unknown_fields=True):
    """The frame was not inspected."""

    error: str
    reason: Reason


(_RESULT, _ERROR), _SCHEMAS = msgspec.json.schema_components(
    [Result, Error], ref_template="#/components/schemas/{name}"
)
del _SCHEMAS["Detection"]["properties"]["continuing"]  # only a strip has it


def _response(description: str, schema: object) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


PREDICT: dict[str, Any] = {
    "operationId": "predict",
    "parameters": [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in msgspec.json.schema(Query)["$defs"]["Query"]["properties"].items()
    ],
    "requestBody": {
        "description": "An image file; or raw pixels, row by row, with the low byte of a 16-bit sample first.",
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    },
    "responses": {"200": _response("Inspected", _RESULT)}
    | {
        str(status): _response(
            f"Not inspected: {', '.join(reason for reason in STATUS if STATUS[reason] == status)}", _ERROR
        )
        for status in STATUS.values()
    },
}


def shared(needs_token: bool) -> dict[str, Any]:
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    security: list[object] = [{"token": []}] if needs_token else []
    return {"components": {"schemas": _SCHEMAS, "securitySchemes": schemes}, "security": security}
