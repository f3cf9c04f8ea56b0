"""A labelled set in memory, whatever format it came from."""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk.errors import DatasetError
from edgesdk.images import read_image
from edgesdk.shapes.masks import MaskCrop

logger = logging.getLogger(__name__)

Polygon = tuple[float, ...]
"""The x and y of each point in turn."""


class Label(NamedTuple):
    """One box as its file gives it."""

    class_id: int
    xyxy: tuple[float, float, float, float]
    crowd: bool = False
    outline: tuple[Polygon, ...] | MaskCrop = ()
    """The object's polygons or its mask, if the file has more than a box."""


@dataclass(frozen=True)
class Sample:
    """An image and its boxes. The image is opened only when `size` or `boxes` is first read."""

    image: Path
    labels: tuple[Label, ...] = ()
    normalised: bool = False
    """Whether the labels are shares of the image's sides, and not pixels."""
    declared_size: tuple[int, int] | None = None
    """The (width, height) that the label file claims."""
    marked_bad: bool = False
    """Its folder says that the part is bad, whether or not a label says where."""

    @property
    def is_bad(self) -> bool:
        return self.marked_bad or bool(self.labels)

    @cached_property
    def size(self) -> tuple[int, int]:
        """(width, height) of the upright image."""
        height, width = read_image(self.image).shape[:2]
        return self.note_size((width, height))

    def note_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """For a caller who has read the image, so that `size` need not read it again."""
        width, height = size
        if self.labels and self.declared_size not in (None, (width, height)):
            raise DatasetError(
                f"{self.image} is {width}x{height}, but its boxes were drawn on a picture of (width, height) "
                f"{self.declared_size}. Use the original image, or correct the boxes and the size in the labels."
            )
        vars(self)["size"] = size
        return size

    @cached_property
    def boxes(self) -> NDArray[np.float32]:
        """(N, 4) corners in pixels, clipped to the image."""
        extent = np.tile(self.size, 2)
        corners = np.array([label.xyxy for label in self.labels], np.float64).reshape(-1, 4)
        boxes: NDArray[np.float32] = (corners * (extent if self.normalised else 1)).clip(0, extent).astype(np.float32)
        if (boxes[:, 2:] <= boxes[:, :2]).any():
            raise DatasetError(f"A box of {self.image} lies outside the picture. Correct or remove it.")
        return boxes

    def polygons(self, label: Label) -> list[NDArray[Any]]:
        """Those of one of its labels, as K x 2 points in pixels."""
        if isinstance(label.outline, MaskCrop):
            return label.outline.polygons()
        return [np.reshape(each, (-1, 2)) * (self.size if self.normalised else 1) for each in label.outline]

    def mask(self, label: Label) -> MaskCrop:
        return (
            label.outline if isinstance(label.outline, MaskCrop) else MaskCrop.filling(self.polygons(label), self.size)
        )

    @property
    def class_ids(self) -> NDArray[np.int64]:
        return np.array([label.class_id for label in self.labels], np.int64)

    @property
    def crowd(self) -> NDArray[np.bool_]:
        """COCO's regions of many objects. They are not trained on, and detections inside them are not scored."""
        return np.array([label.crowd for label in self.labels], np.bool_)


@dataclass(frozen=True)
class LabelledSet:
    names: list[str]
    samples: list[Sample]
    split: str | None = None
    """The split that was read, or None where the set has none and all of it was read."""
    has_classes: bool = True
    """False where the labels say only where a defect is, and not of which class it is."""
    named_by_folders: bool = False
    """Whether the classes are only the names of folders. A model that has none of them is scored without classes."""

    @property
    def has_boxes(self) -> bool:
        return any(not label.crowd for sample in self.samples for label in sample.labels)

    @property
    def has_outlines(self) -> bool:
        return any(label.outline for sample in self.samples for label in sample.labels)

    def in_order_of(self, names: Sequence[str]) -> "LabelledSet":
        """The same set with a model's class ids. Names match exactly, or else apart from case, spaces, `-` and `_`."""
        used = {label.class_id for sample in self.samples for label in sample.labels}
        new_ids = {class_id: index_of(self.names[class_id], names) for class_id in sorted(used)}
        unknown = [self.names[class_id] for class_id, new_id in new_ids.items() if new_id < 0]
        if self.named_by_folders and all(index_of(name, names) < 0 for name in self.names):
            logger.warning("The model has none of the classes %s, so classes are disregarded.", ", ".join(self.names))
            return replace(as_one_class(self, names), has_classes=False, named_by_folders=False)
        if unknown:
            raise DatasetError(
                f"The model has no class {', '.join(map(repr, unknown))}. The set's classes are {self.names} and the "
                f"model's are {list(names)}. Rename them so that they agree."
            )
        samples = [
            replace(sample, labels=tuple(label._replace(class_id=new_ids[label.class_id]) for label in sample.labels))
            for sample in self.samples
        ]
        return replace(self, names=list(names), samples=samples)


def as_one_class(labelled: LabelledSet, names: Sequence[str]) -> LabelledSet:
    samples = [
        replace(sample, labels=tuple(label._replace(class_id=0) for label in sample.labels))
        for sample in labelled.samples
    ]
    return replace(labelled, names=list(names), samples=samples)


def index_of(name: str, names: Sequence[str]) -> int:
    """-1 if it is not among them."""

    def plain(text: str) -> str:
        return re.sub(r"[\s_-]+", "", text).casefold()

    if name in names:
        return names.index(name)
    matches = [index for index, other in enumerate(names) if plain(other) == plain(name)]
    return matches[0] if len(matches) == 1 else -1


def checked_labels(labels: Iterable[tuple[str, Label]]) -> tuple[Label, ...]:
    """An image's labels without repeats and empty boxes. Each comes with its place in its file, for messages."""
    kept = []
    for place, label in labels:
        left, top, right, bottom = label.xyxy
        if not all(map(math.isfinite, label.xyxy)) or right < left or bottom < top:
            raise DatasetError(f"{place}: the box {label.xyxy} has a negative or undefined size. Correct or remove it.")
        if isinstance(label.outline, tuple) and not all(np.isfinite(polygon).all() for polygon in label.outline):
            raise DatasetError(f"{place}: the polygon has a point that is not a number. Correct or remove it.")
        if right == left or bottom == top:
            logger.warning("%s: skipping a box with no area.", place)
        else:
            kept.append(label)
    return tuple(dict.fromkeys(kept))


def report_missing_images(labels: Sequence[object]) -> None:
    if labels:
        logger.warning("Skipping labels that have no image: %d, such as %s.", len(labels), labels[0])
