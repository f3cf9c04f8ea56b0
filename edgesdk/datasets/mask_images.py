"""The pixels of a mask file: 0 and 1, 0 and 255, class numbers, colours or a palette, with or without JPEG's noise."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from edgesdk.errors import DatasetError, FrameError
from edgesdk.images import read_image
from edgesdk.shapes.masks import MaskCrop
from edgesdk.system.arrays import Array

_MOST_CLASSES = 16
"""In one mask. More values than this are noise or soft edges."""
_LARGEST_CLASS_NUMBER = 32
_VOID = 255
_LEAST_PURE_SHARE = 0.5
_SOLID = np.ones((5, 5), np.uint8)


class Level(NamedTuple):
    """One value that a mask gives to defects."""

    number: int | None
    """None for a plain colour, and where the edges are soft."""
    colour: tuple[int, ...] | None
    pixels: Array


class MaskImage(NamedTuple):
    size: tuple[int, int]
    levels: list[Level]
    has_void: bool = False
    """Whether it has 255 beside class numbers, which by custom marks pixels of no class."""


def looks_like_mask(path: Path) -> bool:
    try:
        pixels = read_image(path)
    except FrameError:
        return False  # whoever uses the file reports it
    return _is_mask(_brightest(pixels))


def are_one_picture(first: Path, second: Path) -> bool:
    try:
        ours, theirs = (_brightest(read_image(path)).astype(np.float32) for path in (first, second))
    except FrameError:
        return False
    return ours.shape == theirs.shape and bool(np.abs(ours - theirs).mean() < 3 and abs(ours.max() - theirs.max()) < 32)


def read_mask(path: Path) -> MaskImage:
    try:
        pixels = read_image(path)
        with Image.open(path) as image:
            is_jpeg = image.format == "JPEG"
            numbers = np.asarray(image) if image.mode == "P" else None
            alpha = np.asarray(image.getchannel("A")) if image.mode in ("RGBA", "LA") else None
    except (FrameError, OSError, Image.DecompressionBombError) as error:
        raise DatasetError(f"The mask {path} cannot be read. {error}") from error
    grey, size = _brightest(pixels), (pixels.shape[1], len(pixels))
    if alpha is not None and not alpha.all() and alpha.any():  # painted on a clear layer
        grey = np.where(alpha > 0, grey, 0)
        if not grey.any():  # in black
            pixels = grey = alpha
    if numbers is not None and (grey.all() or not grey.any()):  # the palette does not show the background as black
        grey = numbers
    marked = grey > 0
    if not marked.any():
        return MaskImage(size, [])
    values = np.unique(grey[marked])
    if is_jpeg or len(values) > _MOST_CLASSES or _has_soft_edges(grey, values):
        return MaskImage(size, [Level(None, None, _without_noise(grey, path, is_jpeg))])

    if numbers is None and (pixels.ndim == 2 or not np.ptp(pixels[marked], axis=1).any()):
        numbers = grey
    colours = np.broadcast_to(np.atleast_3d(pixels), (*grey.shape, 3))[..., ::-1]
    codes = numbers if numbers is not None else colours @ np.array([1 << 32, 1 << 16, 1])
    present = np.unique(codes[marked]).tolist()
    has_void = numbers is not None and len(present) > 1 and present[-1] == _VOID
    has_void = has_void and present[-2] <= _LARGEST_CLASS_NUMBER
    levels = []
    for code in present[:-1] if has_void else present:
        own = marked & (codes == code)
        colour = tuple(colours[np.unravel_index(own.argmax(), own.shape)].tolist())
        levels.append(Level(None if numbers is None else int(code), colour, own))
    return MaskImage(size, levels, has_void)


def regions(pixels: Array) -> Iterator[MaskCrop]:
    """Each connected region is one defect."""
    import cv2

    _, numbered, figures, _ = cv2.connectedComponentsWithStats(pixels.view(np.uint8), connectivity=8)
    for number, (left, top, width, height, area) in enumerate(figures.tolist()[1:], 1):
        yield MaskCrop.of(numbered[top : top + height, left : left + width] == number, left, top, area)


def _brightest(pixels: Array) -> Array:
    return pixels if pixels.ndim == 2 else np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])


def _is_mask(grey: Array) -> bool:
    """It has few values, or most of it is flat and at one end of its range. A sensor's noise leaves no frame so."""
    if len(np.unique(grey)) <= _MOST_CLASSES:
        return True
    top = float(grey.max())
    is_pure = (grey <= top / 64) | (grey >= top * 0.95)
    return bool((is_pure[:, 1:] & (grey[:, 1:] == grey[:, :-1])).mean() >= _LEAST_PURE_SHARE)


def _has_soft_edges(grey: Array, values: Array) -> bool:
    """Whether a value in the middle of the range lies only along the edges of brighter ones."""
    import cv2

    between = values[(values > _LARGEST_CLASS_NUMBER) & (values < values[-1])]
    if not len(between):
        return False
    is_beside_brighter = cv2.dilate(grey, np.ones((3, 3), np.uint8)) > grey
    return any(is_beside_brighter[grey == value].mean() > 0.9 for value in between)


def _without_noise(grey: Array, path: Path, is_jpeg: bool) -> Array:
    import cv2

    top = float(grey.max())
    if is_jpeg and top <= _LARGEST_CLASS_NUMBER:
        raise DatasetError(f"{path} holds class numbers, which JPEG does not keep. Export the masks again as PNG.")
    if not _is_mask(grey):
        raise DatasetError(f"{path} is named like a mask, but it looks like a photograph. Rename or remove it.")
    marked: Array = grey > top / 2
    # A solid region of a darker value is a defect of another class, and not noise.
    for faint in regions(grey > top / 8):
        own = faint.pixels
        if not (marked[faint.place] & own).any() and cv2.erode(np.pad(own, 1).view(np.uint8), _SOLID).any():
            values = grey[faint.place]
            marked[faint.place] |= own & (values > np.median(values[own]) / 2)
    return marked
