"""COCO sets: one JSON file for each split."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import msgspec

from edgesdk.datasets.outlines import box_around, rectangle
from edgesdk.datasets.samples import Label, LabelledSet, Polygon, Sample, checked_labels, report_missing_images
from edgesdk.datasets.sources import SPLIT_SPELLINGS, MissingSplitError, portable, read_bytes, spellings
from edgesdk.errors import DatasetError
from edgesdk.limits import check_frame_size
from edgesdk.options import FrameSide
from edgesdk.shapes.masks import MaskCrop
from edgesdk.shapes.run_lengths import from_run_lengths
from edgesdk.system.files import visible_files

_Degrees = Annotated[float, msgspec.Meta(ge=-720, le=720)]


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None
    marked_bad: bool = False


class _RunLengths(msgspec.Struct):
    size: tuple[FrameSide, FrameSide]
    counts: str | list[int]


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: bool | float | None = False
    segmentation: list[list[float] | float] | _RunLengths | None = None
    attributes: Any = None
    """CVAT's."""

    def rotation(self, place: str) -> float | None:
        """In degrees, clockwise about the centre of `bbox`."""
        given = self.attributes.get("rotation") if isinstance(self.attributes, dict) else None
        try:
            return msgspec.convert(given, _Degrees | None, strict=False)
        except msgspec.ValidationError:
            raise DatasetError(f"{place}: the rotation {given!r} is not a number of degrees.") from None

    def label(self, class_id: int, place: str, is_oriented: bool) -> Label:
        x, y, width, height = self.bbox
        box, outline, rotation = (x, y, x + width, y + height), self.outline(place), self.rotation(place)
        if is_oriented and rotation is not None and not outline and width > 0 and height > 0:
            outline = (rectangle(box, rotation),)
            box = box_around(outline)
        # CVAT sets iscrowd on all that is painted with its brush, only to say that the outline is a mask.
        is_painted = isinstance(outline, MaskCrop) and isinstance(self.attributes, dict)
        return Label(class_id, box, bool(self.iscrowd) and not is_painted, outline)

    def outline(self, place: str) -> tuple[Polygon, ...] | MaskCrop:
        given = self.segmentation
        if isinstance(given, _RunLengths):
            try:
                check_frame_size(*given.size[::-1])
                return from_run_lengths(given.counts, given.size[::-1])
            except ValueError as error:
                raise DatasetError(f"{place}: the mask cannot be read: {error}") from None
        # Some tools leave out the outer list, and some write an empty polygon or a box for a label that has none.
        parts: list[Any] = [given] if given and isinstance(given[0], float) else given or []
        return tuple(tuple(part) for part in parts if isinstance(part, list) and len(part) >= 6 and not len(part) % 2)


class _Category(msgspec.Struct):
    id: int
    name: Annotated[str, msgspec.Meta(pattern=r"\S")]


class _Facts(msgspec.Struct):
    """What `edgesdk split` keeps of a set that was not in COCO form."""

    has_classes: bool = True
    named_by_folders: bool = False


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]
    edgesdk: _Facts = msgspec.field(default_factory=_Facts)


def coco_files(folder: Path) -> list[Path]:
    """The JSON files in a folder, or one level down, that hold COCO's categories."""
    folders = [folder, *sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))]
    files = [path for inner in folders for path in visible_files(inner, (".json",), recursive=False)]
    return [path for path in files if "keypoints" not in path.name and _is_coco(path)]


def _is_coco(path: Path) -> bool:
    """Label Studio's `notes.json` has categories and nothing else."""
    content = read_bytes(path).replace(b"\0", b"")  # which UTF-16 has between the letters
    return b'"categories"' in content and (b'"images"' in content or b'"annotations"' in content)


def read_coco_folder(folder: Path, files: list[Path], split: str) -> LabelledSet:
    def words(path: Path) -> set[str]:
        return set(re.findall("[a-z]+", str(path.relative_to(folder)).lower()))

    present = [name for name, spelt in SPLIT_SPELLINGS.items() if any(words(path) & set(spelt) for path in files)]
    chosen = [path for path in files if words(path) & set(spellings(split))] if present else files
    if not chosen:
        raise MissingSplitError(folder, split, present)
    if len(chosen) > 1:
        raise DatasetError(f"{folder} holds several COCO files, such as {chosen[0]} and {chosen[1]}. Name one of them.")
    return read_coco(chosen[0], split if present else None)


def read_coco(path: Path, split: str | None = None) -> LabelledSet:
    try:
        # json, not msgspec's decoder: it takes a byte order mark and UTF-16.
        document = msgspec.convert(json.loads(read_bytes(path)), _Document, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise DatasetError(f"{path} is not a COCO file of images, categories and annotations: {error}.") from error
    categories = sorted(document.categories, key=lambda category: category.id)
    # Roboflow lists its project as a category too, at times under the name of a class.
    names = list(dict.fromkeys(category.name.strip() for category in categories))
    class_ids = {category.id: names.index(category.name.strip()) for category in categories}
    if len({str(image.id) for image in document.images}) < len(document.images):
        raise DatasetError(f"{path} gives two images the same id, so their boxes cannot be told apart. Renumber them.")

    labels = defaultdict(list)
    # CVAT gives every upright box a rotation of 0.
    is_oriented = any(annotation.rotation(str(path)) for annotation in document.annotations)
    for index, annotation in enumerate(document.annotations):
        place = f"{path}, annotations[{index}]"
        if annotation.category_id not in class_ids:
            raise DatasetError(f"{place}: category {annotation.category_id} is not among {sorted(class_ids)}.")
        label = annotation.label(class_ids[annotation.category_id], place, is_oriented)
        labels[str(annotation.image_id)].append((place, label))

    folder = _image_folder(path, document.images)
    samples, missing = [], []
    for image in document.images:
        own = checked_labels(labels.pop(str(image.id), []))
        if file := _image_file(folder, image):
            size = (round(image.width), round(image.height)) if image.width and image.height else None
            samples.append(Sample(file, own, declared_size=size, marked_bad=image.marked_bad))
        else:
            missing.append(image.file_name)
    report_missing_images([*missing, *(f"image id {image_id} in {path}" for image_id in labels)])
    return LabelledSet(names, samples, split, document.edgesdk.has_classes, document.edgesdk.named_by_folders)


def _image_file(folder: Path, image: _Image) -> Path | None:
    name = portable(image.file_name)
    return next((file for file in (folder / name, folder / name.name) if file.is_file()), None)


def _image_folder(path: Path, images: list[_Image]) -> Path:
    """COCO does not say where its images are. Of the usual places, take the first that holds the most."""
    here, subset = path.absolute().parent, path.stem.removeprefix("instances_")
    places = [
        root / inner for root in (here, here.parent) for inner in (subset, f"images/{subset}", "", "images", "data")
    ]
    places = [place for place in places if place.is_dir()]
    return max(places, key=lambda place: sum(_image_file(place, image) is not None for image in images[:100]))
