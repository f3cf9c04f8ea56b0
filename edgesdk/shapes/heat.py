"""A network's map of scores, where it lies in a frame, and its connected regions."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesdk.shapes.masks import MaskCrop
from edgesdk.system.arrays import Array, Floats, Size, Window

Extent = tuple[float, float, float, float]
"""The outer edges of a map's cells, in pixels of the frame."""


class Region(NamedTuple):
    score: float
    class_id: int
    mask: MaskCrop


def with_peak(values: Floats, score: float) -> Floats:
    """A model may score its frame apart from its map. That score decides, so the map is raised or cut to it."""
    peak, wanted = values.max(), np.float32(score)
    return np.asarray(wanted - (peak - values) if peak < wanted else np.minimum(values, wanted))


@dataclasses.dataclass(frozen=True, eq=False)
class Heat:
    """The map of one pass of the network. It stays as coarse as the network made it until pixels are asked for."""

    values: Floats
    """Classes x rows x columns, from 0 to 1."""
    score: float
    extent: Extent
    window: Window
    """The pixels that the pass inspected."""

    def moved(self, right: int, down: int) -> "Heat":
        extent, window = (tuple(np.add(sides, (right, down) * 2).tolist()) for sides in (self.extent, self.window))
        return Heat(self.values, self.score, extent, window)

    def within(self, window: Window) -> "Heat":
        """The cells that touch a part of the pixels, and their score."""
        origin, cell = self._grid()
        first = np.floor((window[:2] - origin) / cell + 1e-6).astype(int)
        end = np.ceil((window[2:] - origin) / cell - 1e-6).astype(int)
        cells = np.s_[:, first[1] : end[1], first[0] : end[0]]
        extent = (origin + cell * [first, end]).ravel().tolist()
        return Heat(self.values[cells], float(with_peak(self.values, self.score)[cells].max()), tuple(extent), window)

    def thumbnail(self, side: int) -> "Heat":
        """Enough for a small picture."""
        import cv2

        size = np.minimum(self.values.shape[:0:-1], side).tolist()
        values = cv2.resize(self.values.max(axis=0), size, interpolation=cv2.INTER_AREA)
        return dataclasses.replace(self, values=values[None])

    def regions(self, thresholds: Floats, most: int) -> tuple[list[Region], bool]:
        """The best ones over each class's threshold, and whether there are more. A region's score is its peak."""
        if self.score <= thresholds.min():
            return [], False
        import cv2

        scores, found = with_peak(self.values, self.score), []
        for class_id in np.flatnonzero(scores.max(axis=(1, 2)) > thresholds).tolist():
            is_over = scores[class_id] > thresholds[class_id]
            count, labels, boxes, _ = cv2.connectedComponentsWithStats(is_over.view(np.uint8), connectivity=8)
            peaks = np.zeros(count, np.float32)
            np.maximum.at(peaks, labels[is_over], scores[class_id][is_over])
            found += [(float(peaks[label]), class_id, labels, label, boxes[label, :4]) for label in range(1, count)]
        found.sort(key=lambda each: -each[0])
        regions = []
        for peak, class_id, labels, label, (left, top, width, height) in found[:most]:
            # Its edge runs between its own cells and their neighbours.
            rows, columns = slice(max(top - 1, 0), top + height + 1), slice(max(left - 1, 0), left + width + 1)
            values, threshold = scores[class_id, rows, columns], thresholds[class_id]
            own = np.where(labels[rows, columns] == label, values, np.minimum(values, threshold))
            regions.append(Region(peak, class_id, self._mask(own, columns.start, rows.start, threshold)))
        return regions, len(found) > most

    def _grid(self) -> tuple[Array, Array]:
        """Where the first cell starts, and the size of each."""
        return np.array(self.extent[:2]), np.subtract(self.extent[2:], self.extent[:2]) / self.values.shape[:0:-1]

    def _mask(self, values: Floats, column: int, row: int, threshold: float) -> MaskCrop:
        """`values` are some cells, from this column and row on."""
        origin, cell = self._grid()
        start = origin + cell * (column, row)
        end = start + cell * values.shape[::-1]
        first = np.floor(start).clip(self.window[:2], np.subtract(self.window[2:], 1))
        left, top, right, bottom = map(int, (*first, *np.ceil(end).clip(first + 1, self.window[2:])))
        pixels = _sampled(values, (*start, *end), (left, top, right, bottom))
        is_inside = pixels > threshold
        if not is_inside.any():  # a peak that barely passes may lie between pixels
            is_inside.flat[pixels.argmax()] = True
        columns, rows = (np.flatnonzero(is_inside.any(axis=axis)).tolist() for axis in (0, 1))
        inner = is_inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return MaskCrop.of(inner, left + columns[0], top + rows[0])


def heat_map(passes: Sequence[Heat], frame: Size, size: Size | None = None) -> Floats:
    """Each pixel's highest score in any pass and class, or 0 if no pass saw it. `size` is that of a resized frame."""
    width, height = size or frame
    result, gain = np.zeros((height, width), np.float32), np.tile([width / frame[0], height / frame[1]], 2)
    for heat in passes:
        left, top, right, bottom = np.round(heat.window * gain).clip(0, (width, height) * 2).astype(int).tolist()
        part, extent = result[top:bottom, left:right], tuple(np.multiply(heat.extent, gain).tolist())
        for values in heat.values:
            np.maximum(part, _sampled(values, extent, (left, top, right, bottom)), out=part)
    return result


def _sampled(values: Floats, extent: Extent, window: Window) -> Floats:
    """Bilinear, at the centre of each pixel of the window."""
    for axis, start, end, first, last in ((1, *extent[::2], *window[::2]), (0, *extent[1::2], *window[1::2])):
        count = values.shape[axis]
        if last - first == count and math.isclose(start, first) and math.isclose(end, last):
            continue
        places = ((np.arange(first, last) + 0.5 - start) * count / (end - start) - 0.5).clip(0, count - 1)
        before = places.astype(np.intp)
        lower, upper = values.take(before, axis), values.take(np.minimum(before + 1, count - 1), axis)
        values = lower + (upper - lower) * np.expand_dims((places - before).astype(np.float32), 1 - axis)
    return values
