"""Large labelled frames, made by laying a set's images side by side."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgesdk.datasets import LabelledSet
from edgesdk.datasets.samples import Label, Sample
from edgesdk.images import write_image
from edgesdk.images.frame import as_frame

SIDE = 4
IMAGES_EACH = SIDE * SIDE


def write_mosaics(labelled: LabelledSet, folder: Path, seed: int) -> LabelledSet:
    """4x4 mosaics of images of one size. Each is shifted, wrapping round, so that no tile lines up with an image."""
    random = np.random.default_rng(seed)
    samples = []
    for start in range(0, len(labelled.samples) - IMAGES_EACH + 1, IMAGES_EACH):
        parts = labelled.samples[start : start + IMAGES_EACH]
        size = np.array(parts[0].size)
        images = [as_frame(part.image).to_bgr() for part in parts]
        mosaic = np.vstack([np.hstack(images[row * SIDE : (row + 1) * SIDE]) for row in range(SIDE)])
        origins = (np.array([index % SIDE, index // SIDE]) * size for index in range(IMAGES_EACH))
        boxes = np.vstack([part.boxes + np.tile(origin, 2) for part, origin in zip(parts, origins, strict=True)])

        shift = np.array([_clear_line(boxes[:, axis::2], int(size[axis]), random) for axis in (0, 1)])
        boxes += np.tile(np.where(boxes[:, :2] < shift, SIDE * size, 0) - shift, 2)
        path = folder / f"{seed}-{start // IMAGES_EACH}.png"
        write_image(path, np.roll(mosaic, tuple(-shift[::-1]), axis=(0, 1)))
        class_ids = np.concatenate([part.class_ids for part in parts]).tolist()
        labels = (Label(class_id, tuple(box)) for class_id, box in zip(class_ids, boxes.tolist(), strict=True))
        samples.append(Sample(path, tuple(labels)))
    return LabelledSet(labelled.names, samples)


def _clear_line(spans: NDArray[np.float64], side: int, random: np.random.Generator) -> int:
    """A line through no box. It becomes the mosaic's border, and no method could join what that had cut."""
    lines = np.arange(SIDE * side)[:, None]
    crosses_a_box = ((spans[:, 0] < lines) & (lines < spans[:, 1])).any(axis=1)
    inside_an_image = abs(lines[:, 0] % side - side / 2) < 0.4 * side
    return int(random.choice(np.flatnonzero(inside_an_image & ~crosses_a_box)))
