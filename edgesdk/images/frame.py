"""What callers pass as a frame, turned into one checked form without copying."""

import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Union

import numpy as np
from numpy.typing import NDArray

from edgesdk.errors import FrameError
from edgesdk.images.files import read_image
from edgesdk.limits import check_frame_size

if TYPE_CHECKING:
    from PIL.Image import Image

Color = Literal["bgr", "rgb"]
_TAKEN = "A frame is an HxW, HxWx1, HxWx3 or HxWx4 array of uint8 or uint16, a PIL image, or a path"


class Frame(NamedTuple):
    pixels: NDArray[Any]
    """Height x width x 1, 3 or 4, of uint8 or uint16, with any strides."""
    blue_first: bool
    bit_depth: int

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def crop(self, left: int, top: int, right: int, bottom: int) -> "Frame":
        return Frame(self.pixels[top:bottom, left:right], self.blue_first, self.bit_depth)

    def around(self, box: Sequence[float], margin: float) -> "Frame":
        """A box and a share of its size on each side: rounded outwards, clipped, and never empty."""
        x1, y1, x2, y2 = box
        left, right = _span((x1 + x2) / 2, (x2 - x1) * (1 + 2 * margin), self.size[0])
        top, bottom = _span((y1 + y2) / 2, (y2 - y1) * (1 + 2 * margin), self.size[1])
        return self.crop(left, top, right, bottom)

    def check_depth(self) -> None:
        if 8 * self.pixels.itemsize > self.bit_depth and (highest := self.pixels[..., :3].max()) >> self.bit_depth:
            raise FrameError(
                f"The frame holds values up to {highest}, beyond bit_depth={self.bit_depth} (--bit-depth). Give the "
                "camera's real depth; for data aligned to the top bit, that is 16."
            )

    def as_given(self) -> NDArray[Any]:
        """The pixels, with two axes if they are grey."""
        return self.pixels[..., 0] if self.pixels.shape[2] == 1 else self.pixels

    def copy(self) -> "Frame":
        return Frame(self.pixels.copy(), self.blue_first, self.bit_depth)

    def to_bgr(self) -> NDArray[np.uint8]:
        """An 8-bit BGR copy, for display."""
        pixels = np.broadcast_to(self.pixels[..., :3], (*self.pixels.shape[:2], 3))
        pixels = pixels if self.blue_first else pixels[..., ::-1]
        return np.array(pixels >> (self.bit_depth - 8) if self.bit_depth > 8 else pixels, np.uint8, order="C")


def _span(centre: float, length: float, limit: int) -> tuple[int, int]:
    start = min(max(math.floor(centre - length / 2), 0), limit - 1)
    return start, max(min(math.ceil(centre + length / 2), limit), start + 1)


class Decoded(NamedTuple):
    """Pixels from a file or a camera: grey or BGR, whatever order the caller's own arrays have."""

    pixels: NDArray[Any]


FrameLike = Union[NDArray[Any], "Image", str, os.PathLike[str], Frame, Decoded]


def as_frame(source: FrameLike, color: Color = "bgr", bit_depth: int | None = None) -> Frame:
    """`color` describes arrays; files and PIL images know their own order. `bit_depth` describes uint16 samples."""
    if isinstance(source, Frame):
        return source
    if isinstance(source, Decoded):
        return _checked(source.pixels, True, bit_depth)
    if isinstance(source, np.ndarray):
        return _checked(source, color == "bgr", bit_depth)
    if isinstance(source, str | os.PathLike):
        pixels = read_image(source)
        try:
            return _checked(pixels, True, bit_depth)
        except FrameError as error:
            raise FrameError(f"{source}: {error}") from None
    if "PIL.Image" in sys.modules and isinstance(source, sys.modules["PIL.Image"].Image):
        if _is_unread_jpeg(source):  # Pillow would paint over its damage
            return as_frame(vars(source)["filename"], color, bit_depth)
        return _checked(_pil_pixels(source), False, bit_depth)
    if source is None:
        raise FrameError(f"Got None, which is what a failed camera read or cv2.imread gives. {_TAKEN}.")
    raise FrameError(f"Got a {type(source).__name__}. {_TAKEN}.")


def _checked(array: NDArray[Any], blue_first: bool, bit_depth: int | None) -> Frame:
    pixels = array[..., None] if array.ndim == 2 else array
    is_unsigned = array.dtype.kind == "u" and array.dtype.itemsize <= 2
    if not is_unsigned or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise FrameError(f"Got a {array.dtype} array of shape {array.shape}{_likely_cause(array)}. {_TAKEN}.")
    height, width = pixels.shape[:2]
    check_frame_size(width, height)
    if array.dtype.itemsize == 1:
        return Frame(pixels, blue_first, 8)
    if bit_depth is None:
        raise FrameError(
            "Got uint16 samples. Say how many bits they hold with bit_depth (--bit-depth), such as 10, 12 or 16."
        )
    return Frame(pixels.astype(np.uint16, copy=False), blue_first, bit_depth)  # copies only to swap bytes


def _likely_cause(array: NDArray[Any]) -> str:
    if not array.size:
        return ", which is empty"
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 5:
        return ", which looks channels-first"
    return ", which looks like a batch (see predict_batch)" if array.ndim == 4 else ""


def _is_unread_jpeg(image: Any) -> bool:
    is_as_opened = image.format == "JPEG" and image.tile and not image.decoderconfig
    return bool(is_as_opened and image.filename and Path(image.filename).is_file())


def _pil_pixels(image: "Image") -> NDArray[Any]:
    from edgesdk.images.decoding import pillow_pixels

    check_frame_size(*image.size)
    try:
        return pillow_pixels(image)
    except (OSError, ValueError) as error:
        raise FrameError(f"Cannot read the PIL image: {error}.") from error
