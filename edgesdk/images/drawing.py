"""Drawing labelled boxes, masks and heat maps."""

import colorsys
import contextlib
import functools
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from edgesdk.shapes.heat import Heat, heat_map
from edgesdk.shapes.outlines import Outlines
from edgesdk.system.arrays import Floats, Size

_FONT = cv2.FONT_HERSHEY_SIMPLEX
# Steps of the golden ratio keep the hues of any number of classes apart.
_HUE_STEP = 0.618034
# Fonts that systems come with, for the scripts that OpenCV's own font lacks.
_SYSTEM_FONTS = (
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf", "DejaVuSans.ttf"),
    *("msyh.ttc", "YuGothR.ttc", "malgun.ttf", "tahoma.ttf", "Nirmala.ttf", "Arial Unicode.ttf"),
)
_MASK_OPACITY = 0.4
_HEAT_OPACITY = 0.7
_NO_CHARACTER = "\U0010ffff"


def draw_heat(picture: NDArray[np.uint8], passes: Sequence[Heat], frame: Size) -> None:
    """Reddens a picture of the frame, at any size. The square of the score leaves plain places nearly as they are."""
    if passes:
        opacity = _HEAT_OPACITY * np.square(heat_map(passes, frame, (picture.shape[1], len(picture))))
        red = np.full_like(picture, (0, 0, 255))
        picture[...] = cv2.blendLinear(picture, red, 1 - opacity, opacity)


def draw_outlines(picture: NDArray[np.uint8], outlines: Outlines, labels: Sequence[tuple[int, str, float]]) -> None:
    """A label is a class's id, its name and a score."""
    for mask, (class_id, _, _) in zip(outlines.masks(), labels, strict=False):
        crop, inside = picture[mask.place], mask.pixels
        crop[inside] = crop[inside] * (1 - _MASK_OPACITY) + np.multiply(_colour(class_id), _MASK_OPACITY)
    corners = outlines.corners()
    for index, (xyxy, label) in enumerate(zip(outlines.xyxy.tolist(), labels, strict=True)):
        _draw_box(picture, xyxy, None if corners is None else corners[index], *label)


def _draw_box(
    picture: NDArray[np.uint8], xyxy: list[float], corners: Floats | None, class_id: int, name: str, score: float
) -> None:
    """`corners` are those of an oriented box. Its label goes at the top left one."""
    height, width = picture.shape[:2]
    line = max(round((height + width) / 900), 1)
    colour = _colour(class_id)
    x1, y1, x2, y2 = (round(value) for value in xyxy)
    if corners is None:
        cv2.rectangle(picture, (x1, y1), (x2, y2), colour, line)
    else:
        cv2.polylines(picture, [corners.round().astype(np.int32)], True, colour, line, cv2.LINE_AA)
        x1, y1 = (round(float(value)) for value in corners[corners.sum(axis=1).argmin()])

    ink = np.hstack([_name_ink(name, class_id, line), _text_ink(f" {score:.2f}", line)])
    left = max(min(x1, width - ink.shape[1]), 0)
    top = min(max(y1 - len(ink) if y1 >= len(ink) else y1, 0), height)
    tag = picture[top : top + len(ink), left : left + ink.shape[1]]
    tag[...] = (1 - ink[: len(tag), : tag.shape[1], None] / 255) * colour


def _colour(class_id: int) -> tuple[float, ...]:
    """In BGR."""
    return colorsys.hsv_to_rgb((0.12 + class_id * _HUE_STEP) % 1, 0.65, 255)[::-1]


def draw_notice(picture: NDArray[np.uint8], text: str) -> None:
    """White on red, in the top left corner."""
    ink = _text_ink(text, max(round(sum(picture.shape[:2]) / 600), 1))[: len(picture), : picture.shape[1]]
    picture[: len(ink), : ink.shape[1]] = np.dstack([ink, ink, np.full_like(ink, 255)])


def _text_ink(text: str, line: int) -> NDArray[np.uint8]:
    """White ASCII text on black. Its height depends on `line` alone."""
    scale = 0.2 + 0.2 * line
    (_, rise), descent = cv2.getTextSize("Ag", _FONT, scale, 1)
    ink = np.zeros((rise + descent + 2, cv2.getTextSize(text, _FONT, scale, 1)[0][0] + 2), np.uint8)
    cv2.putText(ink, text, (1, rise + 1), _FONT, scale, (255,), 1, cv2.LINE_AA)
    return ink


@functools.lru_cache(maxsize=1024)
def _name_ink(name: str, class_id: int, line: int) -> NDArray[np.uint8]:
    """Where no font has the name's characters, the class's number stands for it."""
    if name.isascii():
        return _text_ink(name, line)
    number = _text_ink(f"class {class_id}", line)
    for font in _system_fonts(len(number) - 2):
        missing = bytes(font.getmask(_NO_CHARACTER))
        if all(bytes(font.getmask(character)) != missing for character in name if not character.isspace()):
            ink = Image.new("L", (round(font.getlength(name)) + 2, len(number)))
            ImageDraw.Draw(ink).text((1, len(number) / 2), name, 255, font, "lm")
            return np.asarray(ink)
    return number


@functools.cache
def _system_fonts(size: int) -> list[ImageFont.FreeTypeFont]:
    fonts = []
    for file in _SYSTEM_FONTS:
        with contextlib.suppress(OSError):
            fonts.append(ImageFont.truetype(file, size))
    return fonts
