"""Which defects count under the station's rules: their least size, the zones, and the ignored zones."""

import dataclasses

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgesdk.bundle.settings import Settings, Zones
from edgesdk.detections import Detections
from edgesdk.errors import FrameError, OptionError
from edgesdk.limits import MAX_FRAME_SIDE
from edgesdk.shapes.outlines import Outlines
from edgesdk.shapes.polygons import polygon_area
from edgesdk.system.arrays import Window

_ROUNDING, _NO_SHARE = 1e-6, 1e-12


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
    return np.asarray(outlines.sides(settings.pixel_size).max(axis=1) >= least * (1 - _ROUNDING))


def is_in_zones(outlines: Outlines, settings: Settings) -> NDArray[np.bool_]:
    """A defect counts if it touches a zone, unless it lies wholly in an ignored one."""
    counts = np.full(len(outlines.xyxy), not settings.zone)
    for zone in settings.zone:
        counts |= outlines.shares_within(np.reshape(zone, (-1, 2))) > _NO_SHARE
    for zone in settings.ignore_zone:
        counts &= outlines.shares_within(np.reshape(zone, (-1, 2))) < 1 - _ROUNDING
    return counts


def check_zones_meet(settings: Settings, region: Window) -> None:
    """A zone that lies outside the inspected region, as one for another camera may, would pass every part."""
    seen = Outlines(np.array([region], np.float32))
    for zone in settings.zone:
        if not is_in_zones(seen, replace(settings, zone=(zone,), ignore_zone=()))[0]:
            points = ",".join(f"{value:g}" for value in zone)
            raise FrameError(f"The zone {points} lies outside the inspected region, {region}. Correct it (--zone).")
    if not is_in_zones(seen, settings)[0]:
        raise FrameError(f"An ignored zone covers all of the inspected region, {region}. Correct it (--ignore-zone).")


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
