"""Telling which format a path holds."""

import logging
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from edgesdk.datasets.coco import coco_files, read_coco, read_coco_folder
from edgesdk.datasets.cvat import cvat_files, is_cvat, read_cvat
from edgesdk.datasets.folders import FolderSet
from edgesdk.datasets.labelme import is_labelme, read_labelme
from edgesdk.datasets.samples import LabelledSet
from edgesdk.datasets.sources import MissingSplitError, read_bytes, spellings
from edgesdk.datasets.voc import read_voc
from edgesdk.datasets.yolo import find_class_list, read_yolo, read_yolo_folder
from edgesdk.errors import DatasetError
from edgesdk.images import list_images
from edgesdk.system.files import visible_files

logger = logging.getLogger(__name__)

YAML_SUFFIXES = (".yaml", ".yml")

Reader = Callable[[str], LabelledSet]
"""Reads one split."""


def load_labelled_set(data: str | os.PathLike[str], split: str = "val") -> LabelledSet:
    """Read one split of a set, given its folder, its `data.yaml`, or its COCO or CVAT file.

    A set with no splits is read whole. One that has no `val` split gives its `test` split for it.
    """
    reader = reader_of(data)
    try:
        return _read(reader, data, split)
    except MissingSplitError as error:
        if split != "val" or set(error.present).isdisjoint(spellings("test")):
            raise
    logger.info("%s has no val split, so its test split is read.", data)
    return _read(reader, data, "test")


def load_if_labelled(data: str | os.PathLike[str], split: str = "val") -> LabelledSet | None:
    """None for a plain folder. A set that lacks `split` gives the first one that it has, which spares `test`."""
    if (reader := _reader_for(Path(data))) is None:
        return None
    try:
        return _read(reader, data, split)
    except MissingSplitError as error:
        if not error.present:
            raise
        return _read(reader, data, error.present[0])


def reader_of(data: str | os.PathLike[str]) -> Reader:
    if reader := _reader_for(Path(data)):
        return reader
    raise DatasetError(
        f"{data} is not a labelled set. Give a set in YOLO, COCO, VOC, LabelMe or CVAT form, images with masks, "
        "or a folder that has a folder `good` beside folders of bad parts."
    )


def _read(reader: Reader, data: object, split: str) -> LabelledSet:
    labelled = reader(split)
    if not labelled.samples:
        raise DatasetError(f"Found no images for {data} ({labelled.split or 'all of it'}). Check the paths in the set.")
    if backgrounds := sum(not sample.is_bad for sample in labelled.samples):
        logger.info("%d of %d images have no boxes and count as background.", backgrounds, len(labelled.samples))
    if crowds := sum(label.crowd for sample in labelled.samples for label in sample.labels):
        logger.warning(
            "%d of %d labels are crowd regions (iscrowd), which are neither scored nor trained on. "
            "If each is one defect, set iscrowd to 0.",
            crowds,
            sum(len(sample.labels) for sample in labelled.samples),
        )
    return labelled


def list_frames(data: str | os.PathLike[str], split: str = "val") -> list[Path]:
    """The images of a plain folder, or those of `load_if_labelled`."""
    if labelled := load_if_labelled(data, split):
        return [sample.image for sample in labelled.samples]
    if frames := list_images(Path(data)) if Path(data).is_dir() else []:
        return frames
    raise DatasetError(f"Found no images in {data}. Give a folder of frames or a labelled set.")


def _reader_for(path: Path) -> Reader | None:
    if not path.exists():
        raise DatasetError(f"{path} does not exist. Give a folder of frames or a labelled set.")
    return _folder_reader(path) if path.is_dir() else _file_reader(path)


def _file_reader(path: Path) -> Reader | None:
    if path.suffix.lower() == ".json":
        return lambda _split: read_coco(path)
    if path.suffix.lower() == ".xml" and is_cvat(path):
        return partial(read_cvat, path.parent, [path])
    return partial(read_yolo, path) if path.suffix.lower() in YAML_SUFFIXES else None


def _folder_reader(folder: Path) -> Reader | None:
    if description := _description_in(folder):
        return partial(read_yolo, description)
    if files := coco_files(folder):
        return partial(read_coco_folder, folder, files)
    if any(re.search(rb"<annotation[\s>/]", read_bytes(file)) for file in visible_files(folder, (".xml",))):
        return partial(read_voc, folder)
    if files := cvat_files(folder):
        return partial(read_cvat, folder, files)
    if any(map(is_labelme, visible_files(folder, (".json",)))):
        return partial(read_labelme, folder)
    # One level down, in a folder with no images, it describes the images around it.
    below = [file for file in sorted(folder.glob("[!.]*/data.yaml")) if not list_images(file.parent)]
    if len(below) == 1:
        return partial(read_yolo, below[0])
    if class_list := find_class_list(folder):
        return partial(read_yolo_folder, folder, class_list)
    folders = FolderSet(folder)
    return folders.read if folders.is_labelled else None


def _description_in(folder: Path) -> Path | None:
    files = visible_files(folder, YAML_SUFFIXES, recursive=False)
    if folder / "data.yaml" in files:
        return folder / "data.yaml"
    descriptions = [file for file in files if b"names" in read_bytes(file)]
    if len(descriptions) > 1:
        raise DatasetError(f"{folder} holds both {descriptions[0].name} and {descriptions[1].name}. Name one of them.")
    return descriptions[0] if descriptions else None
