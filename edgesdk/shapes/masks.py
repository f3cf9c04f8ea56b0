"""A mask that is kept as a crop of its frame, so that its memory follows the defect."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgesdk.shapes.boxes import least_rectangle
from edgesdk.system.arrays import Array, Floats, Size, Window


@dataclasses.dataclass(frozen=True, slots=True)
class MaskCrop:
    left: int = 0
    top: int = 0
    width: int = 0
    height: int = 0
    area: int = 0
    """In pixels."""
    bits: bytes = dataclasses.field(default=b"", repr=False)

    @classmethod
    def of(cls, pixels: Array, left: int = 0, top: int = 0, area: int | None = None) -> "MaskCrop":
        area = int(np.count_nonzero(pixels)) if area is None else area
        return cls(left, top, pixels.shape[1], len(pixels), area, np.packbits(pixels, axis=1).tobytes())

    @classmethod
    def filling(cls, polygons: Sequence[Array], frame: Size) -> "MaskCrop":
        """The pixels of the frame in these polygons, and on their edges."""
        import cv2

        points = [np.round(polygon).clip(-max(frame), 2 * max(frame)).astype(np.int32) for polygon in polygons]
        last = np.subtract(frame, 1)
        first, end = np.vstack(points).min(axis=0).clip(0, last), np.vstack(points).max(axis=0).clip(0, last) + 1
        pixels = np.zeros((end - first)[::-1], np.uint8)
        for polygon in points:  # one at a time, or else their overlaps would be holes
            cv2.fillPoly(pixels, [(polygon - first).astype(np.int32)], (1,))
        return cls.of(pixels, *first.tolist())

    @classmethod
    def union(cls, parts: Sequence["MaskCrop"]) -> "MaskCrop":
        windows = np.array([part.window for part in parts])
        (left, top), (right, bottom) = windows[:, :2].min(axis=0).tolist(), windows[:, 2:].max(axis=0).tolist()
        pixels = np.zeros((bottom - top, right - left), np.bool_)
        for part in parts:
            pixels[part.moved(-left, -top).place] |= part.pixels
        return cls.of(pixels, left, top)

    @property
    def window(self) -> Window:
        return self.left, self.top, self.left + self.width, self.top + self.height

    @property
    def place(self) -> tuple[slice, slice]:
        """Indexes a frame to the crop."""
        return np.s_[self.top : self.top + self.height, self.left : self.left + self.width]

    @property
    def pixels(self) -> NDArray[np.bool_]:
        return self._within(self.window)

    def moved(self, right: int, down: int) -> "MaskCrop":
        return MaskCrop(self.left + right, self.top + down, self.width, self.height, self.area, self.bits)

    def cut_to(self, window: Window) -> "MaskCrop":
        common = _common(self.window, window)
        return MaskCrop.of(self._within(common), *common[:2]) if common else MaskCrop(*window[:2])

    def hull_within(self, window: Floats) -> Floats | None:
        """The upright box around its pixels in a window."""
        left, top, right, bottom = window.tolist()
        part = self.cut_to((math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)))
        if not part.area:
            return None
        columns, rows = (np.flatnonzero(part.pixels.any(axis=axis)) for axis in (0, 1))
        return np.add([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], part.window[:2] * 2).astype(np.float32)

    def rectangle(self) -> Floats:
        """The oriented box of the least area around its pixels."""
        through_centres = least_rectangle(np.vstack(self.polygons() or [np.array(self.window[:2])]))
        return through_centres + np.array([0.5, 0.5, 1, 1, 0], np.float32)

    def shared_area(self, other: "MaskCrop") -> int:
        common = _common(self.window, other.window)
        return int(np.count_nonzero(self._within(common) & other._within(common))) if common else 0

    def polygons(self) -> list[NDArray[np.int32]]:
        """The outer edge of each connected part, largest first, as the x and y of the pixels on it."""
        import cv2

        if not self.area:
            return []
        edges = cv2.findContours(
            self.pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=self.window[:2]
        )[0]
        edges = sorted(edges, key=cv2.contourArea, reverse=True)
        # Other tools need three points.
        return [np.resize(edge, (max(len(edge), 3), 2)).astype(np.int32) for edge in edges]

    def _within(self, window: Window) -> NDArray[np.bool_]:
        left, top, right, bottom = window
        packed = np.frombuffer(self.bits, np.uint8).reshape(self.height, (self.width + 7) // 8)
        rows = np.unpackbits(packed[top - self.top : bottom - self.top], axis=1, count=right - self.left)
        return rows[:, left - self.left :].view(np.bool_)


def as_column(crops: Sequence[MaskCrop]) -> NDArray[Any]:
    column = np.empty(len(crops), object)
    column[:] = crops
    return column


def pairwise_mask_iou(first: Sequence[MaskCrop], second: Sequence[MaskCrop]) -> Floats:
    ours, theirs = (np.array([crop.window for crop in crops]).reshape(-1, 4) for crops in (first, second))
    meet = (np.maximum(ours[:, None, :2], theirs[:, :2]) < np.minimum(ours[:, None, 2:], theirs[:, 2:])).all(axis=2)
    overlaps = np.zeros(meet.shape, np.float32)
    for row, column in np.argwhere(meet).tolist():
        shared = first[row].shared_area(second[column])
        overlaps[row, column] = shared / max(first[row].area + second[column].area - shared, 1)
    return overlaps


def one_polygon(polygons: Sequence[NDArray[np.int32]]) -> NDArray[np.int32]:
    """For formats that take only one. Each further part is joined on by a line to its nearest point and back."""
    joined, *others = polygons
    for other in others:
        near = np.abs(joined - other.mean(axis=0)).sum(axis=1).argmin()
        loop = np.roll(other, -np.abs(other - joined[near]).sum(axis=1).argmin(), axis=0)
        joined = np.vstack([joined[: near + 1], loop, loop[:1], joined[near:]])
    return joined


def _common(first: Window, second: Window) -> Window | None:
    left, top = max(first[0], second[0]), max(first[1], second[1])
    right, bottom = min(first[2], second[2]), min(first[3], second[3])
    return (left, top, right, bottom) if left < right and top < bottom else None
