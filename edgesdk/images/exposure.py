"""Whether a picture can be judged, so that a dead lamp, a lost focus or lost rows do not pass for a clean part."""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from edgesdk import _imaging
from edgesdk.images.frame import Frame
from edgesdk.system.arrays import Size, Window

LIT = 16
_MOST_PARTS = 8
# A picture that has less than this share of the known width or height is compared with windows of half the size.
_NEARLY_AS_LARGE = 0.75
# Fewer frames do not show how much good ones vary, so a fault must then also be gross in itself.
_ENOUGH_FRAMES = 32
_WHITE, _FLAT, _CONTRAST_FACTOR = 224, 3, 4
_DARK = (40, 64)
"""The second is for frames of high contrast, such as black and white boards."""
# Uniform noise has a roughness of 85.
_ROUGH, _NOISE = 20, 72
_SHARP_SHARE, _BALANCE_SHARE, _MORE_ROWS = 0.45, 0.5, 0.15
_LIMIT = struct.Struct("<4d2I32s64s")  # `edge_limit` in csrc/imaging/exposure.h


class Figures(NamedTuple):
    """Of one picture, in grey values from 0 to 255. Neighbours are about one pixel of the network apart."""

    brightness: float
    contrast: float
    """The mean and the standard deviation."""
    darkest: int
    highlight: int
    """99% of it is no brighter, so hot pixels and a camera's text do not count."""
    is_lit: bool
    varies: bool
    """Whether any pixel at all reaches `LIT`, and whether any differs from the others."""
    sharpness: float
    """The root mean square of the second difference between neighbours."""
    roughness: float
    """The mean of the first difference."""
    zero_rows: float
    """The longest run of rows that are 0, as a share of the height."""
    flat_rows: float
    """The share of the rows that have only one value."""
    balance: float
    """The brightness of its darker half over that of the other."""


def measure(picture: Frame, scale: float) -> Figures:
    return Figures._make(_imaging.measure_exposure(picture.pixels, picture.bit_depth - 8, scale))


class Limit(NamedTuple):
    figure: str
    fault: str
    cause: str
    """What to look at."""
    lowest: float = -math.inf
    highest: float = math.inf


_LAMP = "the lamp and the exposure time"
_BLACK, _ONE_VALUE = Limit("is_lit", "is too dark", _LAMP, 1), Limit("varies", "is too flat", "the lens", 1)


class Detail(Struct, frozen=True):
    """The worst of these `Figures` among some pictures."""

    sharpness: float
    roughness: float
    zero_rows: float
    flat_rows: float
    balance: float
    frames: int
    """How many frames the pictures are from."""
    size: tuple[float, float]
    """Their least width and height, in pixels of the network."""
    scale: float
    """The lowest at which the network saw one."""

    @classmethod
    def worst(cls, details: Sequence["Detail"]) -> "Detail":
        return cls(
            sharpness=min(each.sharpness for each in details),
            roughness=max(each.roughness for each in details),
            zero_rows=max(each.zero_rows for each in details),
            flat_rows=max(each.flat_rows for each in details),
            balance=min(each.balance for each in details),
            frames=max(each.frames for each in details),  # the sets may be the same frames
            size=(min(each.size[0] for each in details), min(each.size[1] for each in details)),
            scale=min(each.scale for each in details),
        )


class Exposure(Struct, frozen=True):
    """The range of the figures of some good pictures."""

    brightness: tuple[float, float]
    contrast: tuple[float, float]
    detail: Detail | None = None
    halves: "Exposure | None" = None
    """The same for their windows of half the width and height. A part of a frame varies more than the whole."""

    def including(self, other: "Exposure") -> "Exposure":
        """The range of both sets of pictures."""
        brightness, contrast = (
            (min(ours[0], theirs[0]), max(ours[1], theirs[1]))
            for ours, theirs in ((self.brightness, other.brightness), (self.contrast, other.contrast))
        )
        detail, halves = self.detail or other.detail, self.halves or other.halves
        if self.halves and other.halves:
            halves = self.halves.including(other.halves)
        if self.detail and other.detail:
            detail = Detail.worst([self.detail, other.detail])
        return Exposure(brightness, contrast, detail, halves)


def limits_by_size(known: Exposure | None) -> Iterator[tuple[tuple[float, float], list[Limit]]]:
    """Largest first, each with the least size that it is for. With no known frames, only a blank one is a fault."""
    if known is None:
        yield (0, 0), [_BLACK, _ONE_VALUE]
        return
    always = [_BLACK] if known.brightness[0] >= LIT else []
    while known:
        width, height = known.detail.size if known.detail and known.halves else (0, 0)
        least = _NEARLY_AS_LARGE * width, _NEARLY_AS_LARGE * height
        yield least, always + _light_limits(known) + _detail_limits(known)
        known = known.halves


def packed_limits(known: Exposure | None) -> bytes:
    return b"".join(
        _LIMIT.pack(*least, lowest, highest, number, Figures._fields.index(figure), fault.encode(), cause.encode())
        for number, (least, limits) in enumerate(limits_by_size(known))
        for figure, fault, cause, lowest, highest in limits
    )


def _light_limits(known: Exposure) -> list[Limit]:
    """A fault must be gross both in itself and beside the known frames, which may be few, and mostly hold defects."""
    dark = min(0.9 * known.brightness[0], max(_DARK[0], 1.5 * known.contrast[0]), _DARK[1])
    return [
        Limit("highlight", "is too dark", _LAMP, dark),
        Limit("darkest", "is too bright", _LAMP, highest=max(known.brightness[1], _WHITE)),
        Limit("contrast", "is too flat", "the lens", min(known.contrast[0] / _CONTRAST_FACTOR, _FLAT)),
    ]


def _detail_limits(known: Exposure) -> list[Limit]:
    if (detail := known.detail) is None:
        # No known frame can have had more zeros than its mean and its deviation allow.
        zeros = known.contrast[1] ** 2 / max(known.contrast[1] ** 2 + known.brightness[0] ** 2, 1)
        noise, zeros, flat, sharpness, balance = float(_NOISE), zeros + _MORE_ROWS, 1.0, 0.0, 0.0
    else:
        noise = max(min(2 * detail.roughness, _NOISE), 1.2 * detail.roughness, _ROUGH)
        zeros, flat = detail.zero_rows + _MORE_ROWS, 2 * detail.flat_rows + _MORE_ROWS
        sharpness, balance = _SHARP_SHARE * detail.sharpness, _BALANCE_SHARE * detail.balance
        if detail.frames < _ENOUGH_FRAMES:
            noise, zeros, flat = max(noise, 2 * _ROUGH), zeros + _MORE_ROWS, max(flat, 0.9)
            sharpness, balance = min(sharpness, 1.4), min(balance, 0.15)
    cable = "the camera's cable and its network"
    return [
        Limit("zero_rows", "has lost rows", cable, highest=zeros),
        Limit("flat_rows", "has lost rows", cable, highest=flat),
        Limit("roughness", "is too noisy", "the cable and the camera's gain", highest=noise),
        Limit("sharpness", "is out of focus", "the lens and its distance from the part", sharpness),
        Limit("balance", "is dark on one side", "the lamps, and whether something blocks the view", balance),
    ]


def check_picture(picture: Frame, scale: float, limits: bytes) -> None:
    """Raises `ExposureError` unless it keeps those of the `packed_limits` that are for its size."""
    _imaging.check_picture(picture.pixels, picture.bit_depth - 8, scale, limits)


def measure_exposure(pictures: Iterable[tuple[Frame, float]]) -> Exposure | None:
    """From good pictures, each with the scale at which the network sees it. None if there are none."""
    known = None
    for count, (picture, scale) in enumerate(pictures, 1):
        own = _exposure_of(picture, scale, count, 1)
        known = known.including(own) if known else own
    return known


def _exposure_of(picture: Frame, scale: float, frames: int, parts: int) -> Exposure:
    """Over the picture's windows, of which there are `parts` along each side."""
    windows = (measure(picture.crop(*window), scale) for window in _windows(picture.size, parts))
    table = np.array(list(windows)).round(3)
    lowest, highest = Figures._make(table.min(axis=0).tolist()), Figures._make(table.max(axis=0).tolist())
    width, height = (round(side * scale / parts, 1) for side in picture.size)
    worst = lowest.sharpness, highest.roughness, highest.zero_rows, highest.flat_rows, lowest.balance
    return Exposure(
        (lowest.brightness, highest.brightness),
        (lowest.contrast, highest.contrast),
        Detail(*worst, frames, (width, height), scale),
        _exposure_of(picture, scale, frames, 2 * parts) if parts < _MOST_PARTS else None,
    )


def _windows(size: Size, count: int) -> list[Window]:
    """`count` along each side. None is empty."""
    columns, rows = ([(at * side // count, -(-(at + 1) * side // count)) for at in range(count)] for side in size)
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]
