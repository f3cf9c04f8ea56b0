"""Which defects count under the station's rules: their least size, the zones, and the ignored zones."""

import dataclasses

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.bundle.settings import Settings, Zones
from edgesdk.detections import Detections
from edgesdk.errors import OptionError
from edgesdk.limits import MAX_FRAME_SIDE
from edgesdk.shapes.outlines import OrientedBoxes, Outlines
from edgesdk.shapes.polygons import polygon_area

_ROUNDING = 1e-6


def counted(found: Detections, settings: Settings, most: int | None = None) -> Detections:
    """The defects that count, up to `most`. The full size of one that continues on a strip is not known, so it does."""
    is_large = is_large_enough(found.outlines, found.class_id, settings)
    kept = found[is_large if found.continuing is None else is_large | found.continuing]
    kept = kept[is_in_zones(kept.outlines, settings)]
    return dataclasses.replace(kept[:most], truncated=True) if most and len(kept) > most else kept


def is_large_enough(outlines: Outlines, class_ids: NDArray[np.int64] | None, settings: Settings) -> NDArray[np.bool_]:
    """With no classes, the lowest limit holds."""
    if not np.any(least := np.array(settings.min_size)):
        return np.ones(len(outlines.xyxy), np.bool_)
    assert settings.pixel_size is not None
    least = least.min() if class_ids is None or not least.ndim else least[class_ids]
    boxes = outlines if isinstance(outlines, OrientedBoxes) else Outlines(outlines.xyxy)
    each = zip(boxes.rectangles()[:, 2:].tolist(), np.broadcast_to(least, len(boxes.xyxy)).tolist(), strict=True)
    return np.array([_imaging.large_enough(sides, settings.pixel_size, limit) for sides, limit in each], np.bool_)


def is_in_zones(outlines: Outlines, settings: Settings) -> NDArray[np.bool_]:
    """A defect counts if it touches a zone, unless it lies wholly in an ignored one."""
    if not (zones := settings.zone + settings.ignore_zone):
        return np.ones(len(outlines.xyxy), np.bool_)
    shares = np.column_stack([outlines.shares_within(np.reshape(zone, (-1, 2))) for zone in zones])
    return np.frombuffer(_imaging.in_zones(packed_zones(settings), shares.tobytes()), np.bool_).copy()


def packed_zones(settings: Settings) -> tuple[bytes, bytes]:
    """The points and the sizes of `edge_zones` in csrc/imaging/counting.h."""
    points = [value for zone in settings.zone + settings.ignore_zone for value in zone]
    sizes = [len(zone) // 2 for zone in settings.zone] + [-len(zone) // 2 for zone in settings.ignore_zone]
    return np.array(points, np.float64).tobytes(), np.array(sizes, np.int32).tobytes()


def for_strips(settings: Settings) -> Settings:
    """A strip has no fixed rows, so each zone becomes a band of columns along all of it."""
    return replace(settings, zone=_bands(settings.zone), ignore_zone=_bands(settings.ignore_zone))


def _bands(zones: Zones) -> Zones:
    bands = []
    for points in (np.reshape(zone, (-1, 2)) for zone in zones):
        (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        if polygon_area(points) < (right - left) * (bottom - top) * (1 - _ROUNDING):
            raise OptionError("On a strip only the columns of a zone count, so each must be an upright rectangle.")
        far = 64.0 * MAX_FRAME_SIDE
        bands.append((left, -far, right, -far, right, far, left, far))
    return tuple(bands)
