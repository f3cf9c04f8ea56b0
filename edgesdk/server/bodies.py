"""From a request's query and body to a frame."""

import asyncio
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request

from edgesdk.images.files import decode_image
from edgesdk.images.frame import Color, Decoded, Frame, as_frame
from edgesdk.limits import check_frame_size
from edgesdk.options import BitDepth, FrameSide
from edgesdk.server.refusals import Refusal, TooLargeError

# A body gets this long, and more for each byte, so that a slow caller cannot keep its place in the queue.
BODY_SECONDS, _SLOWEST_BYTES_A_SECOND = 5.0, 5e6
MOST_PART_CHARACTERS = 255

_Kind = TypeVar("_Kind", bound="Named")


class Limits(NamedTuple):
    body_bytes: int
    pixels: int
    queue: int
    """The requests that may be in the server at once."""

    def check_size(self, width: int, height: int) -> None:
        if width * height > self.pixels:
            raise TooLargeError(
                f"A frame of {width}x{height} is beyond the limit of {self.pixels:,} pixels (--max-megapixels)."
            )
        check_frame_size(width, height)


class Named(Struct, frozen=True, forbid_unknown_fields=True):
    model: Annotated[str, Meta(max_length=200, description="Needed if the server has several.")] | None = None
    part: Annotated[str, Meta(max_length=MOST_PART_CHARACTERS, description="Your name for it.")] | None = None

    @classmethod
    def of(cls: type[_Kind], parameters: QueryParams) -> _Kind:
        try:
            if len(parameters) < len(parameters.multi_items()):
                raise msgspec.ValidationError("A parameter is given twice")
            return msgspec.convert(dict(parameters), cls, strict=False)
        except msgspec.ValidationError as error:
            known = ", ".join(cls.__struct_fields__)
            raise Refusal("bad_request", f"{error!s:.200}. The parameters are {known}.") from None


class Query(Named, frozen=True):
    bundle_id: Annotated[str, Meta(max_length=200, description="No other bundle may judge it.")] | None = None
    width: Annotated[FrameSide, Meta(description="Of raw pixels. Leave it out for an image file.")] | None = None
    height: FrameSide | None = None
    channels: Literal[1, 3, 4] = 1
    color: Annotated[Color, Meta(description="The order of raw channels.")] = "bgr"
    bit_depth: (
        Annotated[BitDepth, Meta(description="The bits that 16-bit samples hold. Default: the bundle's.")] | None
    ) = None

    def __post_init__(self) -> None:
        if (self.width is None) != (self.height is None):
            raise ValueError("Raw pixels need both width and height")

    def frame(self, body: bytes, limits: Limits, usual_bit_depth: int | None) -> Frame:
        bit_depth = self.bit_depth or usual_bit_depth
        if self.width is None or self.height is None:
            return as_frame(Decoded(decode_image(body, limits.check_size)), bit_depth=bit_depth)
        limits.check_size(self.width, self.height)
        samples = self.width * self.height * self.channels
        # A wrong size must not pass for another depth, so each depth has to be stated somewhere.
        if self.bit_depth:
            sizes = [2 * samples if self.bit_depth > 8 else samples]
        else:
            sizes = [samples, 2 * samples] if usual_bit_depth else [samples]
        if len(body) not in sizes:
            raise Refusal(
                "bad_request",
                f"The body has {len(body)} bytes, but {self.width}x{self.height} pixels of {self.channels} channels "
                f"need {' or '.join(map(str, sizes))}. Send rows with no padding. For 16-bit samples, give bit_depth.",
            )
        pixels = np.frombuffer(body, "u1" if len(body) == samples else "<u2")
        return as_frame(pixels.reshape(self.height, self.width, self.channels), self.color, bit_depth)


class ChunkQuery(Query, frozen=True, kw_only=True):
    first_row: Annotated[int, Meta(ge=0, le=2**53, description="Of this chunk. A strip starts at 0.")]


async def read_body(request: Request, limits: Limits) -> bytes:
    too_large = f"The body is beyond the limit of {limits.body_bytes:,} bytes (--max-mb)."
    if (stated := int(request.headers.get("content-length", 0))) > limits.body_bytes:
        raise Refusal("too_large", too_large)
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise Refusal(
            "bad_request", "Send the image itself as the body, and not in a form. With curl: --data-binary @FILE"
        )

    # asyncio.wait_for would start a task for each frame.
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    timer = loop.call_later(BODY_SECONDS + (stated or limits.body_bytes) / _SLOWEST_BYTES_A_SECOND, task.cancel)
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limits.body_bytes:
                raise Refusal("too_large", too_large)
            chunks += [chunk] if chunk else []  # joining just one copies nothing
    except asyncio.CancelledError:  # nothing else cancels a request
        raise Refusal("timeout", "The body did not arrive in time.") from None
    except ClientDisconnect:
        raise Refusal("disconnected", "The connection ended before the body did.") from None
    finally:
        timer.cancel()
    return b"".join(chunks)
