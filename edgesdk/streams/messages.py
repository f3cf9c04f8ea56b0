"""What a capture process and its parent say to each other: a line of JSON, and after a `Picture` its pixels."""

from typing import IO

import msgspec
from msgspec import Struct

from edgesdk.streams.addresses import Kind


class Request(Struct):
    kind: Kind
    target: int | str
    live: bool
    harmless: str | None = None
    camera_size: tuple[int, int] | None = None
    bundle_size: tuple[int, int] | None = None


class Picture(Struct, tag=True):
    shape: tuple[int, ...]
    dtype: str
    fps: float | None


class Withheld(Struct, tag=True):
    """A frame of a live source that is not passed on."""

    reason: str


class Ended(Struct, tag=True):
    failure: str | None = None


Message = Picture | Withheld | Ended


def send(pipe: IO[bytes], message: Request | Message, pixels: bytes | memoryview = b"") -> None:
    pipe.write(msgspec.json.encode(message) + b"\n")
    pipe.write(pixels)
    pipe.flush()
