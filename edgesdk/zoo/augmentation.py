"""Training batches: flips, zoom, shift, exposure and mosaic, with one resampling for each picture."""

import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgesdk.datasets import Sample
from edgesdk.errors import DatasetError
from edgesdk.images import read_image
from edgesdk.zoo.network import STRIDES

PAD_VALUE = 114
CACHE_BYTES = 2 << 30
MAX_ZOOM = 1.3
MAX_SHIFT = 0.1
MIN_VISIBLE_SHARE = 0.2

Pixels = NDArray[np.uint8]
Boxes = NDArray[np.float32]
Point = NDArray[np.float64]


class TrainingPictures:
    """A set's pictures, on a canvas whose long side is `imgsz` and whose shape fits them all."""

    def __init__(self, samples: Sequence[Sample], imgsz: int) -> None:
        self.samples = samples
        self.imgsz = imgsz
        sizes = np.array([sample.size for sample in samples])
        self.scales = imgsz / sizes.max(1)
        """From each picture's own pixels to the canvas's."""
        width, height = (sizes * self.scales[:, None]).round().max(0)
        self.canvas = np.array([math.ceil(side / STRIDES[-1]) * STRIDES[-1] for side in (width, height)])
        self._cache: dict[int, Pixels] = {}
        self._cached_bytes = 0

    def box_sizes(self) -> Boxes:
        """The width and height of every box, on the canvas."""
        boxes = np.concatenate([s.boxes[~s.crowd] * scale for s, scale in zip(self.samples, self.scales, strict=True)])
        return np.asarray(boxes[:, 2:] - boxes[:, :2], np.float32)

    def batch(self, indices: Sequence[int], mosaic_share: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """8-bit RGB (batch, 3, height, width), and a row for each box: image index, class, centre and size."""
        width, height = self.canvas
        images = np.empty((len(indices), height, width, 3), np.uint8)
        rows = []
        for position, index in enumerate(indices):
            draw = self._mosaic if rng.random() < mosaic_share else self._single
            labels = draw(images[position], index, rng)
            centres, sizes = (labels[:, 1:3] + labels[:, 3:]) / 2, labels[:, 3:] - labels[:, 1:3]
            rows.append(np.column_stack([np.full(len(labels), position), labels[:, 0], centres, sizes]))
        return torch.from_numpy(images).permute(0, 3, 1, 2), torch.from_numpy(np.concatenate(rows)).float()

    def _single(self, canvas: Pixels, index: int, rng: np.random.Generator) -> Boxes:
        return self._paste(canvas, index, 0.5 + rng.uniform(-MAX_SHIFT, MAX_SHIFT, 2), rng, align=np.full(2, 0.5))

    def _mosaic(self, canvas: Pixels, index: int, rng: np.random.Generator) -> Boxes:
        x, y = (self.canvas * rng.uniform(0.25, 0.75, 2)).astype(int)
        others = rng.permutation([index, *rng.integers(len(self.samples), size=3)])
        quarters = itertools.product((slice(0, y), slice(y, None)), (slice(0, x), slice(x, None)))
        labels = []
        for other, (rows, columns) in zip(others, quarters, strict=True):
            align = rng.random(2)
            offset = np.array([0, columns.start, rows.start, columns.start, rows.start], np.float32)
            labels.append(self._paste(canvas[rows, columns], other, align, rng, align=align) + offset)
        return np.concatenate(labels)

    def _paste(self, region: Pixels, index: int, at: Point, rng: np.random.Generator, *, align: Point) -> Boxes:
        """Fill `region` with a picture whose point `align` lies on the region's point `at`, both as shares of sides.

        Returns a row for each box that is still visible: class and corners.
        """
        sample, image = self.samples[index], self._picture(index)
        size, extent = np.array(sample.size), np.array(region.shape[1::-1])
        scale = self.scales[index] * MAX_ZOOM ** rng.uniform(-1, 1)
        shift = at * extent - align * size * scale
        flipped = rng.random(2) < 0.5
        gain, shift = np.where(flipped, -scale, scale), shift + flipped * size * scale

        # Boxes run along pixel edges and OpenCV counts pixel centres.
        step = gain * size / image.shape[1::-1]
        matrix = np.column_stack([np.diag(step), shift + (step - 1) / 2])
        contrast, brightness = rng.uniform(0.75, 1.25), rng.uniform(-20, 20)
        exposure = (np.arange(256) * contrast + brightness).round().clip(0, 255).astype(np.uint8)
        warped = cv2.warpAffine(cv2.LUT(image, exposure), matrix, extent.tolist(), borderValue=(PAD_VALUE,) * 3)
        region[:] = cv2.cvtColor(warped, cv2.COLOR_GRAY2RGB if warped.ndim == 2 else cv2.COLOR_BGR2RGB)

        corners = np.sort(sample.boxes.reshape(-1, 2, 2) * gain + shift, 1)
        clipped = corners.clip(0, extent)
        whole, visible = (np.diff(box, axis=1).prod((1, 2)) for box in (corners, clipped))
        labels = np.column_stack([sample.class_ids, clipped.reshape(-1, 4)]).astype(np.float32)
        kept: Boxes = labels[(visible > MIN_VISIBLE_SHARE * whole) & ~sample.crowd]
        return kept

    def _picture(self, index: int) -> Pixels:
        if index in self._cache:
            return self._cache[index]
        image = read_image(path := self.samples[index].image)
        if image.dtype != np.uint8:
            raise DatasetError(
                f"{path} holds {image.dtype} pixels, and training takes 8-bit images. Convert the set first."
            )
        # Kept above the canvas's size: resampling twice at that size would blur texture that deployment keeps.
        shrink = 2 * self.scales[index]
        if shrink < 1:
            size = [max(round(side * shrink), 1) for side in self.samples[index].size]
            image = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_LINEAR), np.uint8)
        if self._cached_bytes + image.nbytes <= CACHE_BYTES:
            self._cache[index] = image
            self._cached_bytes += image.nbytes
        return image
