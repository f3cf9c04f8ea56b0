"""Where in a frame the network looks: at all of it or at a region, in one pass or in tiles."""

import logging
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from edgesdk.bundle.manifest import Manifest
from edgesdk.detections import Detections, moved
from edgesdk.errors import FrameError, OptionError
from edgesdk.heads.rules import Rules
from edgesdk.images.frame import Frame
from edgesdk.inference.letterbox import Placement, place
from edgesdk.inference.network import Network
from edgesdk.inference.tiling.tiler import Tiler, Tiling
from edgesdk.options import checked
from edgesdk.system.arrays import Floats, Size, Window
from edgesdk.system.stopwatch import Stopwatch

logger = logging.getLogger(__name__)

_SIZE_FACTOR = 2
# For a bundle that does not know the size of its frames.
_MOST_SHRINKING = 6
_Pixel = Annotated[int, Meta(ge=0)]


def checked_roi(roi: Sequence[int] | None) -> Window | None:
    if roi is None:
        return None
    window: Window = checked("roi", np.asarray(roi), tuple[_Pixel, _Pixel, _Pixel, _Pixel])
    if window[2] <= window[0] or window[3] <= window[1]:
        raise OptionError(f"roi={window} is empty: give its left, top, right and bottom, in pixels.")
    return window


class Regions:
    def __init__(self, network: Network, manifest: Manifest, tiling: Tiling | None, roi: Window | None) -> None:
        self.network, self._geometry, self._roi = network, manifest.geometry, roi
        self._tiler = Tiler(tiling, network, manifest.geometry) if tiling else None
        self._known_sizes, self._has_warned = manifest.frame_sizes, False

    def find(self, frame: Frame, rules: Rules, thresholds: Floats, stopwatch: Stopwatch, bulk: bool) -> Detections:
        region = self._region(frame)
        if self._tiler:
            found = self._tiler.find(region, rules, thresholds, stopwatch)
        else:
            placement = place(region.size, self._geometry)
            if not self._has_warned:
                self._warn_of_scale(region.size)
            found = self.network.graphs(bulk).find(region, placement, rules, thresholds, stopwatch)
        if self._roi:
            found = moved(found, *self._roi[:2], frame.size)
        stopwatch.lap("postprocess")
        return found

    def passes(self, frame: Frame) -> list[tuple[Frame, Placement]]:
        """What the network sees of a frame, in each of its passes."""
        region = self._region(frame)
        if self._tiler:
            return [(region.crop(*window), placement) for window, placement in self._tiler.plan(region.size)[1]]
        return [(region, place(region.size, self._geometry))]

    def _warn_of_scale(self, size: Size) -> None:
        """Defects are found only near the size, in pixels of the network, that they had in training."""
        if self._known_sizes is None:
            is_odd, known = max(size) > _MOST_SHRINKING * self._geometry.imgsz, f"an input of {self._geometry.imgsz}"
        else:
            smallest, largest = self._known_sizes
            is_small = self._roi is None and max(size) * _SIZE_FACTOR < max(smallest)
            is_odd = is_small or max(size) > _SIZE_FACTOR * max(largest)
            known = "frames of {}x{}".format(*smallest if is_small else largest)
        if is_odd:
            self._has_warned = True
            logger.warning(
                "This bundle was made for %s, and is given %dx%d. At that scale it may miss defects. Use tiling "
                "(tile=True, --tile) for large frames, or convert again with --data or --frame for this size.",
                *(known, *size),
            )

    def _region(self, frame: Frame) -> Frame:
        if self._roi is None:
            return frame
        width, height = frame.size
        if self._roi[2] > width or self._roi[3] > height:
            raise FrameError(f"roi={self._roi} reaches beyond this {width}x{height} frame. Correct it (--roi).")
        return frame.crop(*self._roi)
