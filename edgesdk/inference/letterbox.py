"""Where a frame lands in the network's input, and writing it there."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.bundle.manifest import Geometry, Resize
from edgesdk.errors import FrameError
from edgesdk.images.frame import Frame
from edgesdk.limits import MIN_RELATIVE_SCALE
from edgesdk.system.arrays import Size


class Placement(NamedTuple):
    """A frame scaled and put on a canvas. Sizes are (width, height)."""

    frame: Size
    canvas: Size
    scale: float
    """For a stretched frame, the smaller of its two."""
    resize: Resize = "letterbox"

    @property
    def rectangle(self) -> tuple[int, int, int, int]:
        """Left, top, width and height on the canvas."""
        if self.resize == "stretch":
            return 0, 0, *self.canvas
        if self.resize == "top-left":  # YOLOX rounds down
            return 0, 0, max(int(self.frame[0] * self.scale), 1), max(int(self.frame[1] * self.scale), 1)
        width, height = scaled_size(self.frame, self.scale)
        return (self.canvas[0] - width) // 2, (self.canvas[1] - height) // 2, width, height

    def to_frame(self, boxes: NDArray[np.float32], nominal: bool = False) -> NDArray[np.float32]:
        """Map corner boxes from the canvas to the frame, clipped to it. See `Rules.box_mapping` for `nominal`."""
        origin, gain, limit = _mapping(self, nominal)
        return np.asarray(np.minimum(np.maximum((boxes - origin) / gain, 0), limit), np.float32)

    def oriented_to_frame(self, boxes: NDArray[np.float32]) -> NDArray[np.float32]:
        """The same for rows of centre, size and angle, which are not clipped."""
        origin, gain, _ = _mapping(self, False)
        return np.asarray((boxes - [*origin[:2], 0, 0, 0]) / [*gain, 1], np.float32)


@functools.lru_cache(maxsize=64)
def _mapping(placement: Placement, nominal: bool) -> NDArray[np.float64]:
    frame = np.array(placement.frame, np.float64)
    if nominal and placement.resize != "stretch":
        filled = frame * placement.scale
        origin = (placement.canvas - filled) / 2 * (placement.resize == "letterbox")
    else:
        origin, filled = np.reshape(placement.rectangle, (2, 2))
    return np.tile([origin, filled / frame, frame], 2)


def scaled_size(frame: Size, scale: float) -> Size:
    return max(round(frame[0] * scale), 1), max(round(frame[1] * scale), 1)


def fit(frame: Size, canvas: Size, resize: Resize = "letterbox") -> Placement:
    return Placement(frame, canvas, min(canvas[0] / frame[0], canvas[1] / frame[1]), resize)


def place(frame: Size, geometry: Geometry) -> Placement:
    """Scale the frame as the source model would, or a little less if that is what fits."""
    canvas = geometry.size
    if geometry.resize == "stretch":
        return fit(frame, canvas, "stretch")
    as_source = Placement(frame, canvas, geometry.imgsz / max(frame), geometry.resize)
    if min(frame) * as_source.scale < 1:
        raise FrameError(
            f"A {frame[0]}x{frame[1]} frame would be shrunk to less than one pixel across, so it was not inspected. "
            "Use tiling: tile=True (--tile)."
        )
    if all(side <= room for side, room in zip(as_source.rectangle[2:], canvas, strict=True)):
        return as_source
    shrunk = fit(frame, canvas, geometry.resize)
    if shrunk.scale < MIN_RELATIVE_SCALE * as_source.scale:
        raise FrameError(
            f"This bundle is fitted to {canvas[0]}x{canvas[1]}. It would show a {frame[0]}x{frame[1]} frame at "
            f"{shrunk.scale / as_source.scale:.0%} of the scale that the model expects, and miss small defects. "
            f"Convert again with --frame {frame[0]}x{frame[1]}, or with a square --frame for frames of any shape."
        )
    return shrunk


def write_frame(
    frame: Frame, canvas: NDArray[np.uint8], rectangle: tuple[int, int, int, int], pad: int, antialias: bool = False
) -> None:
    """Resize the frame into a rectangle of a planar RGB canvas, and pad around it."""
    if not _imaging.letterbox(frame.pixels, canvas, rectangle, pad, frame.blue_first, frame.bit_depth - 8, antialias):
        raise FrameError(
            f"The frame holds values up to {frame.pixels[..., :3].max()}, beyond bit_depth={frame.bit_depth} "
            "(--bit-depth). Give the camera's real depth; for data aligned to the top bit, that is 16."
        )


def letterbox(frame: Frame, geometry: Geometry, canvas: NDArray[np.uint8]) -> Placement:
    placement = place(frame.size, geometry)
    write_frame(frame, canvas, placement.rectangle, geometry.pad_value, geometry.antialias)
    return placement
