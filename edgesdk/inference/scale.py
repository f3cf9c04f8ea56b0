"""At what scale the network sees a frame. It finds defects only near the size, in its own pixels, that it knows."""

import math
import struct

from edgesdk.bundle.manifest import Manifest, SizeRange
from edgesdk.inference.letterbox import geometry_numbers
from edgesdk.system.arrays import Size, Window

SIZE_FACTOR = 2
# For a bundle that does not know the size of its frames.
MOST_SHRINKING, MOST_ENLARGING = 6, 7
# The sizes of one camera's frames may vary by this much.
_LITTLE, _SWAP_MARGIN = 1.1, 1.03
_FRAMING = struct.Struct("<10i8d4i")
_FAR = 2**31 - 2


def allowed_long_sides(manifest: Manifest) -> tuple[float, float]:
    if manifest.frame_sizes is None:
        return manifest.geometry.imgsz / MOST_ENLARGING, manifest.geometry.imgsz * MOST_SHRINKING
    smallest, largest = manifest.frame_sizes
    return max(smallest) / SIZE_FACTOR, max(largest) * SIZE_FACTOR


def camera_bounds(sizes: SizeRange) -> tuple[tuple[float, float], tuple[float, float]]:
    """The least width and height of one camera's frames, and the greatest."""
    widths, heights = zip(*sizes, strict=True)
    least = min(widths) / _SWAP_MARGIN, min(heights) / _SWAP_MARGIN
    return least, (max(widths) * _SWAP_MARGIN, max(heights) * _SWAP_MARGIN)


def long_sides_like(data: SizeRange) -> tuple[float, float]:
    return max(data[0]) / _LITTLE, max(data[1]) * _LITTLE


def crop_like(region: Size, data: SizeRange) -> Size:
    """For frames of the conversion that were crops: the region, if it is of their size, or else the nearest."""
    if max(region) < max(data[0]):
        return data[0]
    return data[1] if max(region) > max(data[1]) else region


def seen_like(frame: Size, region: Size, data: SizeRange | None) -> Size:
    """The size of a frame that the network, seeing all of it, sees at the scale that is right for this region."""
    if data is None:
        return frame
    shortest, longest = long_sides_like(data)
    return frame if shortest <= max(frame) <= longest else crop_like(region, data)


def packed_framing(manifest: Manifest, roi: Window | None) -> bytes:
    """What the C needs to judge a frame's size and to place it: `edge_framing` in csrc/imaging/placement.h."""
    left, top, right, bottom = (min(side, _FAR + place // 2) for place, side in enumerate(roi or (0, 0, 0, 0)))
    crop, own_sides = (1, 1), (0.0, math.inf)
    if roi and (data := manifest.data_sizes):
        crop, own_sides = crop_like((right - left, bottom - top), data), long_sides_like(data)
    least, greatest = camera_bounds(manifest.camera_sizes) if manifest.camera_sizes else ((0, 0), (0, 0))
    smallest, largest = manifest.frame_sizes or ((0, 0), (0, 0))
    placing = *geometry_numbers(manifest.geometry), left, top, right, bottom, *crop, *own_sides
    return _FRAMING.pack(*placing, *allowed_long_sides(manifest), *least, *greatest, *smallest, *largest)
