"""Frames as they may come later: nearer, further away, flipped or darker. A pruned network loses these first."""

import dataclasses
from typing import NamedTuple

import cv2
import numpy as np

from edgesdk.datasets import Label, Sample
from edgesdk.images.frame import Frame
from edgesdk.system.arrays import Array, Window

# A defect of which less than this is left in the picture counts neither way.
_VISIBLE = 0.6


class Change(NamedTuple):
    """It is made within the inspected region, about its centre. The frame keeps its size."""

    name: str
    zoom: float = 1
    flips: bool = False
    gain: float = 1

    def of_frame(self, frame: Frame, roi: Window | None) -> Frame:
        changed = frame.copy()
        region = changed.crop(*roi).pixels if roi else changed.pixels
        size = region.shape[1], region.shape[0]
        (across, down), shift = self._mapping((0, 0, *size))
        # OpenCV counts from the centres of pixels, and boxes from their corners.
        matrix = np.array([[across, 0, shift[0] + (across - 1) / 2], [0, down, shift[1] + (down - 1) / 2]])
        border = np.median(region[::4, ::4], axis=(0, 1)).tolist()
        moved = cv2.warpAffine(np.ascontiguousarray(region), matrix, size, borderValue=border)
        region[:] = moved.reshape(region.shape) * np.float32(self.gain) + 0.5
        return changed

    def of_sample(self, sample: Sample, roi: Window | None) -> Sample:
        """With upright boxes for labels, whatever outlines they had."""
        region = roi or (0, 0, *sample.size)
        scales, shift = self._mapping(region)
        whole = np.sort(sample.boxes.reshape(-1, 2, 2) * scales + shift, axis=1)
        seen = whole.clip(region[:2], region[2:])
        shares = np.diff(seen, axis=1).prod(axis=(1, 2)) / np.diff(whole, axis=1).prod(axis=(1, 2))
        labels = tuple(
            Label(label.class_id, tuple(box), label.crowd or share < _VISIBLE)
            for label, box, share in zip(sample.labels, seen.reshape(-1, 4).tolist(), shares.tolist(), strict=True)
            if share > 0.01
        )
        return dataclasses.replace(sample, labels=labels, normalised=False, marked_bad=False)

    def _mapping(self, region: Window) -> tuple[Array, Array]:
        scales = np.array([-self.zoom if self.flips else self.zoom, self.zoom])
        return scales, np.reshape(region, (2, 2)).mean(axis=0) * (1 - scales)


CHANGES = (
    Change("zoomed in", zoom=1.25),
    Change("zoomed out", zoom=0.8),
    Change("flipped", flips=True),
    Change("dimmed", gain=0.7),
)
