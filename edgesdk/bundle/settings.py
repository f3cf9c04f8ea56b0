"""The settings that a bundle stores, and that `Detector`, `convert`, `configure` and their commands take.

A field here becomes an option of all of them. `Detector` also spells it out, so that editors show it.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from edgesdk.errors import OptionError
from edgesdk.heads.rules import NmsKind, Rules
from edgesdk.limits import MAX_FRAME_SIDE
from edgesdk.options import BitDepth, Count, Pixel, Share, checked
from edgesdk.shapes.polygons import crosses_itself, polygon_area
from edgesdk.system.arrays import Floats, Window

Conf = float | Sequence[float] | Mapping[str, float]
"""One value, one for each class in order, or some by class name."""
Roi = Sequence[int] | str
"""Left, top, right and bottom; or "all"."""
PixelSize = float | Sequence[float] | str
"""In millimetres: one number, or one for x and one for y."""
GivenZones = Sequence[Any] | str
"""One polygon or several, each as x, y, x, y... or as pairs; or "none"."""
Zones = tuple[tuple[float, ...], ...]
_LeastSize = Annotated[float, Meta(ge=0, le=1e6)]
_MOST_POINTS = 1000
_Millimetres = Annotated[float, Meta(gt=0, le=1e6)]
_TILE_OPTIONS = ("tile_overlap", "tile_scale", "tile_whole")


def _about(description: str, **bounds: Any) -> Meta:
    return Meta(description=description, **bounds)


class Settings(Struct, frozen=True, kw_only=True):
    conf: Annotated[
        Share | tuple[Share, ...], _about("The score that a box must exceed, or some by class: pit=0.2,dent=0.4.")
    ] = 0.25
    iou: Annotated[Share, _about("The IoU above which NMS treats two boxes as one.")] = 0.45
    nms: Annotated[NmsKind, _about("The kind of NMS.")] = "greedy"
    agnostic: Annotated[bool, _about("Whether boxes of different classes suppress each other.")] = False
    max_det: Annotated[Count | None, _about("The most boxes for a frame. A result that is cut says so.")] = None
    """Without it, the model's own limit holds for each pass of the network."""
    tile: Annotated[bool, _about("Cover each frame with overlapping tiles, and do not shrink it.")] = False
    tile_overlap: Annotated[
        float, _about("The share of a tile that its neighbour sees too. Default: 0.2.", ge=0, le=0.75)
    ] = 0.2
    tile_scale: Annotated[
        float, _about("Resize tiles by this, to the scale of training. Default: 1.", ge=0.01, le=16)
    ] = 1.0
    tile_whole: Annotated[bool, _about("Also look at the whole frame, for large defects.")] = False
    roi: Annotated[Window | None, _about('Inspect only this region of each frame, or "all".')] = None
    bit_depth: Annotated[BitDepth | None, _about("The bits that 16-bit frames hold, such as 10, 12 or 16.")] = None
    pixel_size: Annotated[
        tuple[_Millimetres, _Millimetres] | None, _about("The millimetres of a pixel, or of its width and its height.")
    ] = None
    min_size: Annotated[
        _LeastSize | tuple[_LeastSize, ...],
        _about("The least longer side that counts, in millimetres, or some by class: pit=0.5,dent=2."),
    ] = 0.0
    zone: Annotated[Zones, _about('A defect counts only if it touches such a polygon. Repeat it, or give "none".')] = ()
    ignore_zone: Annotated[Zones, _about("A defect that lies wholly in such a polygon does not count.")] = ()

    @classmethod
    def of(cls, rules: Rules) -> "Settings":
        """Those of a model's own framework."""
        return cls(conf=rules.conf, iou=rules.iou, nms=rules.nms, agnostic=rules.agnostic)

    def applied_to(self, rules: Rules) -> Rules:
        lowest = min(self.conf) if isinstance(self.conf, tuple) else self.conf
        most = self.max_det or rules.max_det
        return replace(rules, conf=lowest, iou=self.iou, nms=self.nms, agnostic=self.agnostic, max_det=most)

    @property
    def has_rules(self) -> bool:
        """Whether some defects do not count."""
        return bool(self.min_size or self.zone or self.ignore_zone)

    def thresholds(self, classes: int) -> Floats:
        return np.full(classes, self.conf, np.float32)

    def merged(self, given: Mapping[str, Any], names: Sequence[str]) -> "Settings":
        """With each given value that is not None in place of its own. `names` are the model's classes."""
        changes = checked_settings(given)
        for name in BY_CLASS.keys() & changes:
            changes[name] = by_class(name, changes[name], names, getattr(self, name), BY_CLASS[name])
        new = replace(self, **changes)
        if new.min_size and not new.pixel_size:
            raise OptionError("min_size is in millimetres, so it needs pixel_size (--pixel-size).")
        if not new.tile:
            if any(changes.get(name, False) is not False for name in _TILE_OPTIONS):
                raise OptionError("tile_overlap, tile_scale and tile_whole work only with tile=True (--tile).")
            new = replace(new, **{name: getattr(_DEFAULTS, name) for name in _TILE_OPTIONS})
        if "iou" in changes and new.nms == "soft-gaussian":
            raise OptionError("--iou has no effect with --nms soft-gaussian, which has no threshold. Leave it out.")
        # Without NMS, `agnostic` still says which boxes of two tiles are joined.
        if new.nms == "none" and ("iou" in changes or (changes.get("agnostic") and not new.tile)):
            raise OptionError(
                "--iou and --agnostic have no effect, because this bundle runs no NMS. To suppress overlapping boxes, "
                "pass --nms greedy too."
            )
        return new

    def finds_the_same_as(self, other: "Settings") -> bool:
        """Whether the two differ in nothing that decides which defects are found."""
        return (self if self.min_size else replace(self, pixel_size=other.pixel_size)) == other


_DEFAULTS = Settings()
BY_CLASS = {"conf": Share, "min_size": _LeastSize}
"""The settings that may differ by class, and the type of one value."""


def checked_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not None, as they are stored. Values by class wait for the model's classes."""
    if unknown := given.keys() - Settings.__annotations__.keys():
        known = ", ".join(Settings.__struct_fields__)
        raise OptionError(f"A bundle cannot store {', '.join(sorted(unknown))}. It can store {known}.")
    return {
        name: _READERS[name](value) if name in _READERS else checked(name, value, Settings.__annotations__[name])
        for name, value in given.items()
        if value is not None
    }


def by_class(name: str, given: Any, names: Sequence[str], before: Any, kind: Any) -> Any:
    """From one value, one for each class, or some by name: a tuple with one for each, or one if they are all equal."""
    if isinstance(given, Mapping):
        if unknown := [each for each in given if each not in names]:
            raise OptionError(f"{name} names the class {unknown[0]!r}, but the classes are {', '.join(names)}.")
        given = [given.get(each, own) for each, own in zip(names, np.broadcast_to(before, len(names)), strict=True)]
    elif not np.ndim(given):
        given = [given] * len(names)
    elif len(given) != len(names):
        raise OptionError(f"{name} has {len(given)} values for {len(names)} classes.")
    values = tuple(float(str(np.float32(checked(name, each, kind)))) for each in given)  # the scores are float32
    return values if len(set(values)) > 1 else values[0]


def _read_by_class(name: str, given: Conf) -> object:
    return given if isinstance(given, Mapping) or np.ndim(given) else checked(name, given, BY_CLASS[name])


def _read_zones(name: str, given: GivenZones) -> Zones:
    if not isinstance(given, str | Sequence | np.ndarray):
        raise OptionError(f"{name}={given!r} is not valid. Give a list of polygons.")
    # A list of numbers, or of pairs, is one polygon.
    is_one = isinstance(given, str) or (len(given) and not isinstance(given[0], str) and np.size(given[0]) <= 2)
    polygons = [given] if is_one else list(given)
    if len(polygons) == 1 and str(polygons[0]).strip().lower() == "none":
        return ()
    return tuple(_read_polygon(name, each) for each in polygons)


def _read_polygon(name: str, given: Any) -> tuple[float, ...]:
    try:
        numbers = re.findall(r"[^\s,;()\[\]]+", given) if isinstance(given, str) else given
        points = np.array(numbers, float).reshape(-1, 2)
    except (TypeError, ValueError):
        points = np.empty((0, 2))
    if not (3 <= len(points) <= _MOST_POINTS and (np.abs(points) <= MAX_FRAME_SIDE).all()):
        fault = f"is not a polygon. Give 3 to {_MOST_POINTS} corners in pixels, as in 0,0,640,0,640,200,0,200"
    elif crosses_itself(points) or not polygon_area(points):
        fault = "crosses itself or has no area. Give its corners in their order around it"
    else:
        return tuple(points.reshape(-1).tolist())
    raise OptionError(f"{name}={given!r:.200} {fault}.")


def _read_roi(roi: Roi) -> Window | None:
    if isinstance(roi, str) and roi == "all":
        return None
    window: Window = checked("roi", np.asarray(roi), tuple[Pixel, Pixel, Pixel, Pixel])
    if window[2] <= window[0] or window[3] <= window[1]:
        raise OptionError(f"roi={window} is empty: give its left, top, right and bottom, in pixels.")
    return window


def _read_pixel_size(size: PixelSize) -> object:
    try:
        sides = np.array(re.split("[xX\u00d7*]", size) if isinstance(size, str) else size, float).reshape(-1)
    except (TypeError, ValueError):
        raise OptionError(
            f"pixel_size={size!r} is not valid. Give millimetres with a decimal point and no unit: 0.1, or 0.1x0.25."
        ) from None
    return checked("pixel_size", np.tile(sides, 2 if len(sides) == 1 else 1), tuple[_Millimetres, _Millimetres])


_READERS: dict[str, Callable[[Any], object]] = {
    "roi": _read_roi,
    "pixel_size": _read_pixel_size,
    **{name: functools.partial(_read_by_class, name) for name in BY_CLASS},
    **{name: functools.partial(_read_zones, name) for name in ("zone", "ignore_zone")},
}
