"""Where in a frame the network looks: at all of it or at a region, in one pass or in tiles."""

import logging

from edgesdk.bundle.manifest import Manifest
from edgesdk.detections import Detections, moved
from edgesdk.errors import FrameError
from edgesdk.heads.rules import Rules
from edgesdk.images.frame import Frame
from edgesdk.inference.letterbox import Placement, place
from edgesdk.inference.network import Network
from edgesdk.inference.tiling.plan import TilePlan
from edgesdk.inference.tiling.tiler import find_in_tiles
from edgesdk.system.arrays import Floats, Size, Window
from edgesdk.system.stopwatch import Stopwatch

logger = logging.getLogger(__name__)

_SIZE_FACTOR = 2
# For a bundle that does not know the size of its frames.
_MOST_SHRINKING = 6


def passes(frame: Frame, manifest: Manifest) -> list[tuple[Frame, Placement]]:
    """What the network sees of a frame, in each of its passes."""
    region = region_of(frame, manifest.station.roi)
    if tiling := manifest.station.tiling:
        looks = TilePlan(tiling, manifest.geometry).covering(region.size)[1]
        return [(region.crop(*window), placement) for window, placement in looks]
    return [(region, place(region.size, manifest.geometry))]


def region_of(frame: Frame, roi: Window | None) -> Frame:
    if roi is None:
        return frame
    width, height = frame.size
    if roi[2] > width or roi[3] > height:
        raise FrameError(f"roi={roi} reaches beyond this {width}x{height} frame. Correct it (--roi).")
    return frame.crop(*roi)


class Regions:
    def __init__(self, network: Network, manifest: Manifest) -> None:
        station = manifest.station
        self._network, self._geometry, self._roi, self._most = network, manifest.geometry, station.roi, station.max_det
        self._plan = TilePlan(station.tiling, manifest.geometry) if station.tiling else None
        self._known_sizes, self._has_warned = manifest.frame_sizes, False
        if self._plan:
            network.graphs(bulk=True)  # now, so that the first frame does not wait for a compilation

    def find(self, frame: Frame, rules: Rules, thresholds: Floats, stopwatch: Stopwatch, bulk: bool) -> Detections:
        region = region_of(frame, self._roi)
        if self._plan:
            found = find_in_tiles(self._network, self._plan, region, rules, thresholds, self._most, stopwatch)
        else:
            placement = place(region.size, self._geometry)
            if not self._has_warned:
                self._warn_of_scale(region.size)
            found = self._network.graphs(bulk).find(region, placement, rules, thresholds, stopwatch)
        if self._roi:
            found = moved(found, *self._roi[:2], frame.size)
        stopwatch.lap("postprocess")
        return found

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
