"""Why a request was not inspected. Each reason has a status other than 200."""

from typing import Literal

from edgesdk.errors import EdgeSDKError, ExposureError, FrameError, OptionError
from edgesdk.inference.strip.parts import LostRowsError

Reason = Literal[
    "bad_request",
    "no_token",
    "other_site",
    "not_found",
    "timeout",
    "other_bundle",
    "lost_rows",
    "repeated_rows",
    "disconnected",
    "too_large",
    "bad_frame",
    "exposure",
    "camera",
    "failure",
    "busy",
]
STATUS: dict[Reason, int] = {
    "bad_request": 400,
    "disconnected": 400,
    "no_token": 401,
    "other_site": 403,
    "not_found": 404,
    "timeout": 408,
    "other_bundle": 409,
    "lost_rows": 409,
    "repeated_rows": 409,
    "too_large": 413,
    "bad_frame": 422,
    "exposure": 422,
    "camera": 422,
    "failure": 500,
    "busy": 503,
}


class Refusal(EdgeSDKError):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class TooLargeError(FrameError):
    """A frame is beyond the server's own limit."""


def reason_for(error: Exception) -> Reason:
    if isinstance(error, Refusal):
        return error.reason
    kinds: dict[type[Exception], Reason] = {
        TooLargeError: "too_large",
        ExposureError: "exposure",
        LostRowsError: "lost_rows",
        FrameError: "bad_frame",
        OptionError: "bad_request",
    }
    return next((reason for kind, reason in kinds.items() if isinstance(error, kind)), "failure")


def reply_for(error: Exception) -> dict[str, str]:
    return {"error": str(error), "reason": reason_for(error)}
