"""The settings that a bundle can store, and that a caller of `Detector` can override."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from edgesdk.bundle.manifest import Manifest, Millimetres, Overlap, Pixel, Scale, Tiling
from edgesdk.errors import OptionError
from edgesdk.heads.rules import Conf, NmsKind, class_thresholds, override_rules
from edgesdk.options import BitDepth, checked
from edgesdk.system.arrays import Window

Roi = Sequence[int] | str
"""Left, top, right and bottom; or "all"."""
PixelSize = float | Sequence[float] | str
"""In millimetres: one number, or one for x and one for y."""
SETTINGS = (
    "conf",
    "iou",
    "nms",
    "agnostic",
    "max_det",
    "bit_depth",
    "roi",
    "pixel_size",
    "tile",
    "tile_overlap",
    "tile_scale",
    "tile_whole",
)


def with_settings(
    manifest: Manifest,
    *,
    conf: Conf | None = None,
    iou: float | None = None,
    nms: NmsKind | None = None,
    agnostic: bool | None = None,
    max_det: int | None = None,
    bit_depth: int | None = None,
    roi: Roi | None = None,
    pixel_size: PixelSize | None = None,
    **tile_options: Any,
) -> Manifest:
    """A setting that is None stays as it is."""
    station, geometry = manifest.station, manifest.geometry
    rules = override_rules(manifest.rules, iou=iou, nms=nms, agnostic=agnostic, max_det=max_det)
    if rules.nms == "merge" and manifest.head.finds == "oriented boxes":
        raise OptionError("nms='merge' cannot average oriented boxes, whose angles differ. Choose another kind of NMS.")
    if conf is not None:
        thresholds = tuple(
            float(str(each)) for each in class_thresholds(conf, manifest.final_names, manifest.thresholds)
        )
        if not np.array_equal(np.array(thresholds, np.float32), manifest.thresholds):
            station = replace(station, recall_target=None)  # it was the reason for the earlier ones
        rules = replace(rules, conf=min(thresholds))
        station = replace(station, thresholds=thresholds if len(set(thresholds)) > 1 else None)
    station = replace(
        station,
        tiling=checked_tiling(station.tiling, **tile_options),
        max_det=station.max_det if max_det is None else rules.max_det,
        roi=station.roi if roi is None else checked_roi(roi),
        pixel_size=station.pixel_size if pixel_size is None else checked_pixel_size(pixel_size),
    )
    if bit_depth is not None:
        geometry = replace(geometry, bit_depth=checked("bit_depth", bit_depth, BitDepth))
    return replace(manifest, rules=rules, station=station, geometry=geometry)


def checked_tiling(
    stored: Tiling | None,
    tile: bool | None = None,
    tile_overlap: float | None = None,
    tile_scale: float | None = None,
    tile_whole: bool | None = None,
) -> Tiling | None:
    if not (stored if tile is None else checked("tile", tile, bool)):
        if tile_overlap is not None or tile_scale is not None or tile_whole:
            raise OptionError("tile_overlap, tile_scale and tile_whole work only with tile=True (--tile).")
        return None
    given = {"overlap": (tile_overlap, Overlap), "scale": (tile_scale, Scale), "whole": (tile_whole, bool)}
    changes = {name: checked(f"tile_{name}", value, kind) for name, (value, kind) in given.items() if value is not None}
    return replace(stored or Tiling(), **changes)


def checked_roi(roi: Roi) -> Window | None:
    if isinstance(roi, str) and roi == "all":
        return None
    window: Window = checked("roi", np.asarray(roi), tuple[Pixel, Pixel, Pixel, Pixel])
    if window[2] <= window[0] or window[3] <= window[1]:
        raise OptionError(f"roi={window} is empty: give its left, top, right and bottom, in pixels.")
    return window


def checked_pixel_size(size: PixelSize) -> tuple[float, float]:
    try:
        sides: Any = np.array(re.split("[xX\u00d7*]", size) if isinstance(size, str) else size, float).reshape(-1)
    except (TypeError, ValueError):
        raise OptionError(
            f"pixel_size={size!r} is not valid. Give millimetres with a decimal point and no unit: 0.1, or 0.1x0.25."
        ) from None
    pair: tuple[float, float] = checked(
        "pixel_size", np.tile(sides, 2 if len(sides) == 1 else 1), tuple[Millimetres, Millimetres]
    )
    return pair
