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
    aspect: float = 1
    """The scale along y over that along x, for a part of a frame that would be stretched."""

    @property
    def exact_size(self) -> tuple[float, float]:
        """Of the scaled frame, before it is rounded to pixels."""
        if self.resize == "stretch":
            return self.canvas
        return self.frame[0] * self.scale, self.frame[1] * self.scale * self.aspect

    @property
    def fits(self) -> bool:
        return all(side <= room for side, room in zip(self.rectangle[2:], self.canvas, strict=True))

    @property
    def rectangle(self) -> tuple[int, int, int, int]:
        """Left, top, width and height on the canvas."""
        if self.resize == "top-left":  # YOLOX rounds down
            return 0, 0, max(int(self.exact_size[0]), 1), max(int(self.exact_size[1]), 1)
        width, height = (max(round(side), 1) for side in self.exact_size)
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
    if nominal:
        filled = np.array(placement.exact_size, np.float64)
        origin = (placement.canvas - filled) / 2 if placement.resize == "letterbox" else np.zeros(2)
    else:
        origin, filled = np.reshape(placement.rectangle, (2, 2))
    return np.tile([origin, filled / frame, frame], 2)


def fit(frame: Size, canvas: Size, resize: Resize = "letterbox") -> Placement:
    return Placement(frame, canvas, min(canvas[0] / frame[0], canvas[1] / frame[1]), resize)


def place(frame: Size, geometry: Geometry, like: Size | None = None) -> Placement:
    """Scale the frame as the source model would, or a little less if that is what fits.

    A region of a frame is scaled as a frame of the size `like` would be.
    """
    canvas, like = geometry.size, like or frame
    if geometry.resize == "stretch" and like == frame:
        return fit(frame, canvas, "stretch")
    across, down = geometry.scales_for(like)
    resize: Resize = "letterbox" if geometry.resize == "stretch" else geometry.resize
    as_source, given = Placement(frame, canvas, across, resize, down / across), "{}x{}".format(*frame)
    what = f"{given} frame" if like == frame else f"{given} region"
    if min(as_source.exact_size) < 1:
        raise FrameError(
            f"A {what} would be shrunk to less than one pixel across, so it was not inspected. "
            "Use tiling: tile=True (--tile)."
        )
    if as_source.fits:
        return as_source
    share = min(room / side for room, side in zip(canvas, as_source.exact_size, strict=True))
    if share < MIN_RELATIVE_SCALE:
        advice = f"--frame {given}, or with a square --frame for frames of any shape" if like == frame else "this --roi"
        raise FrameError(
            f"This bundle is fitted to {canvas[0]}x{canvas[1]}. It would show a {what} at {share:.0%} of the scale "
            f"that the model expects, and miss small defects. Use tiling (tile=True, --tile), or convert again with "
            f"{advice}."
        )
    return as_source._replace(scale=min(canvas[0] / frame[0], canvas[1] / (frame[1] * as_source.aspect)))


def write_frame(
    frame: Frame, canvas: NDArray[np.uint8], rectangle: tuple[int, int, int, int], pad: int, antialias: bool = False
) -> None:
    """Resize the frame into a rectangle of a planar RGB canvas, and pad around it."""
    if not _imaging.letterbox(frame.pixels, canvas, rectangle, pad, frame.blue_first, frame.bit_depth - 8, antialias):
        frame.check_depth()
        raise FrameError("The frame's pixels changed while it was read. Give a copy of the camera's buffer.")


def letterbox(frame: Frame, geometry: Geometry, canvas: NDArray[np.uint8]) -> Placement:
    placement = place(frame.size, geometry)
    write_frame(frame, canvas, placement.rectangle, geometry.pad_value, geometry.antialias)
    return placement
