"""Where a frame lands in the network's input, and writing it there."""

from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.bundle.manifest import REPEATED, Geometry, Resize
from edgesdk.errors import FrameError
from edgesdk.images.frame import Frame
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
    def rectangle(self) -> tuple[int, int, int, int]:
        """Left, top, width and height on the canvas."""
        return _imaging.rectangle(*self)

    def to_frame(self, boxes: NDArray[np.float32], nominal: bool = False) -> NDArray[np.float32]:
        """Map corner boxes from the canvas to the frame, clipped to it. See `Rules.box_mapping` for `nominal`.

        Boxes with an angle as a fifth column become rows of centre, size and angle, and are not clipped.
        """
        mapped = np.array(boxes, np.float32, order="C")
        _imaging.to_frame(self, mapped, nominal)
        return mapped


def fit(frame: Size, canvas: Size, resize: Resize = "letterbox") -> Placement:
    return Placement(frame, canvas, min(canvas[0] / frame[0], canvas[1] / frame[1]), resize)


def place(frame: Size, geometry: Geometry, like: Size | None = None) -> Placement:
    """Scale the frame as the source model would, or a little less if that is what fits.

    A region of a frame is scaled as a frame of the size `like` would be.
    """
    return Placement(*_imaging.place(frame, like or frame, geometry_numbers(geometry)))


def geometry_numbers(geometry: Geometry) -> tuple[int, int, int, int]:
    """The fields of `edge_geometry` in csrc/imaging/placement.h."""
    return *geometry.size, geometry.imgsz, get_args(Resize).index(geometry.resize)


def write_frame(
    frame: Frame, canvas: NDArray[np.uint8], rectangle: tuple[int, int, int, int], pad: int, antialias: bool = False
) -> None:
    """Resize the frame into a rectangle of a planar RGB canvas, and pad around it."""
    if pad == REPEATED:
        write_frame(frame, canvas, rectangle, 0, antialias)
        left, top, width, height = rectangle
        if (height, width) != canvas.shape[1:]:
            margins = (0, 0), (top, canvas.shape[1] - top - height), (left, canvas.shape[2] - left - width)
            canvas[...] = np.pad(canvas[:, top : top + height, left : left + width], margins, "wrap")
        return
    if not _imaging.letterbox(frame.pixels, canvas, rectangle, pad, frame.blue_first, frame.bit_depth - 8, antialias):
        frame.check_depth()
        raise FrameError("The frame's pixels changed while it was read. Give a copy of the camera's buffer.")


def letterbox(frame: Frame, geometry: Geometry, canvas: NDArray[np.uint8]) -> Placement:
    placement = place(frame.size, geometry)
    write_frame(frame, canvas, placement.rectangle, geometry.pad_value, geometry.antialias)
    return placement
