"""YOLO sets: a `data.yaml`, and a text file of normalised boxes or polygons for each image."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgesdk.datasets.mask_pairing import without_masks
from edgesdk.datasets.outlines import box_around
from edgesdk.datasets.pairing import select_split
from edgesdk.datasets.samples import Label, LabelledSet, Sample, checked_labels, report_missing_images
from edgesdk.datasets.sources import (
    SPLIT_SPELLINGS,
    MissingSplitError,
    portable,
    read_bytes,
    read_class_names,
    read_lines,
    spellings,
)
from edgesdk.errors import DatasetError, MissingExtraError
from edgesdk.images import list_images
from edgesdk.system.files import visible_files

# Labelling tools let a box overhang the picture a little. Far beyond that, the numbers are pixels.
LARGEST_SHARE = 1.5
_CLASS_LIST = "classes.txt"
_ROW = re.compile(rb"\W*\d[\d.]*([ \t,;]+[-\d.e]+){4}")


def read_yolo(description: Path, split: str) -> LabelledSet:
    settings = _read_settings(description)
    names = _class_names(settings, description)
    entries = next((settings[word] for word in spellings(split) if settings.get(word)), None)
    if entries is None:
        present = [word for words in SPLIT_SPELLINGS.values() for word in words if settings.get(word)]
        raise MissingSplitError(description, split, present)

    samples, orphans = [], []
    for entry in _paths(entries):
        source = _locate(entry, description, settings)
        if source.is_dir():
            images = without_masks(list_images(source), source)
        else:
            images = _listed_images(source, description.absolute().parent)
        samples += [_sample(image, len(names)) for image in images]
        if source.is_dir():
            orphans += _orphans(_label_folder(source), images)
            _check_for_other_labels(source, images)
    report_missing_images(orphans)
    return LabelledSet(names, samples, split)


def find_class_list(folder: Path) -> Path | None:
    """That of a set with no `data.yaml`, as Label Studio, labelImg and Darknet write it."""
    files = visible_files(folder, (".txt", ".names", ".labels"))
    lists = [path for path in files if path.name == _CLASS_LIST or path.suffix != ".txt"]
    rows = [path for path in files if path not in lists]
    if not lists or not any(_ROW.match(read_bytes(path)) for path in rows):
        return None
    if other := next((path for path in lists if read_class_names(path) != read_class_names(lists[0])), None):
        raise DatasetError(f"{lists[0]} and {other} list different classes. Make them agree, or give one set's folder.")
    return lists[0]


def read_yolo_folder(folder: Path, class_list: Path, split: str) -> LabelledSet:
    names, images = read_class_names(class_list), without_masks(list_images(folder), folder)
    orphans = [path for path in _orphans(folder, images) if _ROW.match(read_bytes(path))]
    if orphans and not any(_label_file(image).is_file() for image in images):
        raise DatasetError(
            f"No image in {folder} has a label file, and {orphans[0]} has no image. Each label file must have the name "
            "of its image, and lie beside it or in a folder `labels` beside `images`."
        )
    report_missing_images(orphans)
    chosen = select_split(LabelledSet(names, [Sample(image) for image in images]), folder, split)
    return replace(chosen, samples=[_sample(sample.image, len(names)) for sample in chosen.samples])


def _sample(image: Path, class_count: int) -> Sample:
    label_file = _label_file(image)
    labels = checked_labels(_read_labels(label_file, class_count)) if label_file.is_file() else ()
    return Sample(image, labels, normalised=True)


def _check_for_other_labels(source: Path, images: list[Path]) -> None:
    """Roboflow's "YOLOv5 Oriented" has its rows in `labelTxt`, and all of its parts would count as good."""
    if source.name.lower() == "images" and not any(_label_file(image).is_file() for image in images):
        stems = {image.stem for image in images}
        if other := next((path for path in sorted(source.parent.glob("*/*.txt")) if path.stem in stems), None):
            raise DatasetError(
                f"No image in {source} has a label file in a folder `labels`, but there is {other}. Rename its folder, "
                "or export the set again in the form of YOLOv8."
            )


def _orphans(label_folder: Path, images: list[Path]) -> list[Path]:
    found = set(visible_files(label_folder, (".txt",))) - set(map(_label_file, images))
    return sorted(path for path in found if path.name != _CLASS_LIST)


def _read_settings(description: Path) -> dict[str, Any]:
    try:
        import yaml
    except ImportError as error:
        raise MissingExtraError.needing("convert", error) from error
    try:
        # BaseLoader keeps every value as text, so that classes named `no`, `on` or `010` survive.
        settings = yaml.load(read_bytes(description), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise DatasetError(f"{description} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise DatasetError(f"{description} does not describe a YOLO set: it needs `names`, and `train` or `val`.")
    if "kpt_shape" in settings:  # its rows would pass for polygons
        raise DatasetError(f"{description} describes a pose set. Export it again with boxes only.")
    return {key: value for key, value in settings.items() if value not in ("null", "~")}


def _class_names(settings: dict[str, Any], description: Path) -> list[str]:
    names = settings.get("names")
    if isinstance(names, dict):
        if set(names) != {str(index) for index in range(len(names))}:
            raise DatasetError(
                f"{description}: `names` must number its classes from 0 with no gaps, not {list(names)}."
            )
        names = [names[str(index)] for index in range(len(names))]
    if not (isinstance(names, list) and names and all(name and isinstance(name, str) for name in names)):
        raise DatasetError(f"{description} needs `names`: the class names, as a list or as a map from class ids.")
    if len(set(names)) < len(names):
        raise DatasetError(f"{description} has a name twice in {names}. Give each class its own.")
    if settings.get("nc", str(len(names))) != str(len(names)):
        raise DatasetError(
            f"{description} says `nc: {settings['nc']}` but has {len(names)} names. Correct one of them."
        )
    return names


def _paths(entries: object) -> list[Path]:
    return [portable(entry) for entry in (entries if isinstance(entries, list) else [entries])]


def _endings(path: Path) -> list[Path]:
    """From the longest to its name alone. On another machine, only the folders above the set's own differ."""
    return [Path(*path.parts[start:]) for start in range(1, len(path.parts))]


def _locate(entry: Path, description: Path, settings: dict[str, Any]) -> Path:
    """`path` often names a folder on its author's machine, and Roboflow writes `../train` for `./train`."""
    here, root = description.absolute().parent, portable(settings.get("path") or ".")
    inside = Path(*(part for part in entry.parts if part != ".."))
    candidates = dict.fromkeys(
        Path(os.path.normpath(path)) for path in (here / root / entry, here / entry, here / inside)
    )
    if "roboflow" in settings:
        candidates = {here / inside: None, **candidates}  # a neighbouring set may have a `../train` too
    splits = (settings[word] for words in SPLIT_SPELLINGS.values() for word in words if settings.get(word))
    others = {root / other for entries in splits for other in _paths(entries)} - {root / entry}
    # `images` alone may end both `train/images` and `val/images`, and then stands for neither.
    shared = {ending for other in others for ending in _endings(other)}
    for candidate in (*candidates, *(here / ending for ending in _endings(root / entry) if ending not in shared)):
        if candidate.exists():
            return candidate
    raise DatasetError(
        f"{description} names {entry}, which is not at {' or '.join(map(str, candidates))}, nor beside that file. "
        "Correct the path in it."
    )


def _listed_images(listing: Path, set_folder: Path) -> list[Path]:
    # A tool that generates the list often puts it in a folder of its own, beside the images.
    folders = (listing.parent, set_folder, listing.absolute().parent.parent)

    def find(line: Path) -> Path:
        if (given := listing.parent / line).is_file():
            return given
        # Never by its name alone: another split may have an image of that name.
        moved = (folder / ending for ending in _endings(line)[:-1] for folder in folders)
        return next((image for image in moved if image.is_file()), given)

    images = [find(portable(line)) for line in read_lines(listing) if line]
    if missing := [image for image in images if not image.is_file()]:
        raise DatasetError(f"{listing} lists {len(missing)} images that do not exist, such as {missing[0]}.")
    return images


def _label_folder(folder: Path) -> Path:
    """The path with its last `images` turned into `labels`, or else the images' own folder."""
    for parent in (folder, *folder.parents):
        if parent.name.lower() == "images":
            for spelling in ("labels", "Labels"):
                if parent.with_name(spelling).is_dir():
                    return parent.with_name(spelling) / folder.relative_to(parent)
    return folder


def _label_file(image: Path) -> Path:
    return _label_folder(image.parent) / f"{image.stem}.txt"


def _read_labels(path: Path, class_count: int) -> Iterator[tuple[str, Label]]:
    for number, line in enumerate(read_lines(path), 1):
        if not line or line.startswith("#"):
            continue
        place = f"{path}, line {number}"
        try:
            class_id, *values = map(float, line.split())
        except ValueError:
            class_id, values = 0.0, []
        if len(values) == 4:
            x, y, width, height = values
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        elif len(values) >= 6 and len(values) % 2 == 0:
            corners = box_around([tuple(values)])
        else:
            raise DatasetError(
                f"{place}: expected `class x y width height` or a class and a polygon, not {line[:80]!r}."
            )
        if not (class_id.is_integer() and 0 <= class_id < class_count):
            raise DatasetError(f"{place}: class {class_id:g} is not among the {class_count} `names`, counted from 0.")
        if not all(abs(value) <= LARGEST_SHARE for value in values):
            raise DatasetError(f"{place}: coordinates must be shares of the image's sides, from 0 to 1: {line[:80]!r}.")
        yield place, Label(int(class_id), corners, outline=(tuple(values),) if len(values) > 4 else ())
