"""LabelMe sets: a JSON file of shapes for each image."""

import itertools
import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import msgspec

from edgesdk.datasets.outlines import box_around, ellipse
from edgesdk.datasets.pairing import pair_with_images
from edgesdk.datasets.samples import Label, LabelledSet, Polygon, Sample, checked_labels
from edgesdk.datasets.sources import read_bytes
from edgesdk.errors import DatasetError
from edgesdk.images.files import IMAGE_SUFFIXES
from edgesdk.system.files import visible_files

_NOT_CLASSES = ("__ignore__", "_background_")

_Point = tuple[float, float]


class _Shape(msgspec.Struct):
    label: Annotated[str, msgspec.Meta(pattern=r"\S")]
    points: Annotated[list[_Point], msgspec.Meta(min_length=1)]
    shape_type: str | None = None
    group_id: int | str | None = None

    def outline(self) -> Polygon:
        (x, y), (far_x, far_y) = self.points[0], self.points[-1]
        if self.shape_type == "rectangle" and len(self.points) == 2:
            return x, y, far_x, y, far_x, far_y, x, far_y
        if self.shape_type == "circle":
            radius = math.dist((x, y), (far_x, far_y))
            return ellipse((x - radius, y - radius, x + radius, y + radius))
        return tuple(itertools.chain(*self.points))


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: int | None = None
    image_height: int | None = None


def is_labelme(path: Path) -> bool:
    return b'"shapes"' in read_bytes(path)


def read_labelme(folder: Path, split: str) -> LabelledSet:
    documents = {path: _parse(path) for path in visible_files(folder, (".json",)) if _is_label_file(path)}
    # From every split, so that they all number the classes alike.
    names = sorted({shape.label.strip() for each in documents.values() for shape in each.shapes} - set(_NOT_CLASSES))
    return pair_with_images(
        folder, documents, lambda image, path: _sample(image, path, documents[path], names), names, split
    )


def _is_label_file(path: Path) -> bool:
    """One beside its image is read whatever it holds: if it is damaged, the image must not count as background."""
    return is_labelme(path) or any(path.with_suffix(suffix).exists() for suffix in IMAGE_SUFFIXES)


def _parse(path: Path) -> _Document:
    try:
        return msgspec.convert(json.loads(read_bytes(path)), _Document, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise DatasetError(f"{path} is not a LabelMe file of shapes with labels and points: {error}.") from error


def _sample(image: Path, path: Path, document: _Document, names: list[str]) -> Sample:
    """Shapes with the same label and group are parts of one object."""
    objects: dict[tuple[str, str], list[_Shape]] = defaultdict(list)
    for number, shape in enumerate(document.shapes, 1):
        if shape.label.strip() not in _NOT_CLASSES:
            place = f"shape {number}" if shape.group_id is None else f"group {shape.group_id}"
            objects[place, shape.label.strip()].append(shape)
    labels = []
    for (place, name), shapes in objects.items():
        polygons = tuple(shape.outline() for shape in shapes)
        is_outlined = any(shape.shape_type in (None, "polygon", "circle", "rotation") for shape in shapes)
        box = box_around(polygons)
        labels.append((f"{path}, {place}", Label(names.index(name), box, outline=polygons if is_outlined else ())))
    width, height = document.image_width, document.image_height
    return Sample(image, checked_labels(labels), declared_size=(width, height) if width and height else None)
