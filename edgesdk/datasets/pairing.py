"""Sets with a label file for each image. The two are paired by stem, since the name inside is often wrong."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from edgesdk.datasets.folder_names import place_of
from edgesdk.datasets.mask_pairing import without_masks
from edgesdk.datasets.samples import LabelledSet, Sample, report_missing_images
from edgesdk.datasets.sources import SPLIT_SPELLINGS, MissingSplitError, portable, read_lines, spellings
from edgesdk.errors import DatasetError
from edgesdk.images import list_images
from edgesdk.system.files import visible_files

logger = logging.getLogger(__name__)

Item = TypeVar("Item")


def pair_with_images(
    folder: Path, documents: Collection[Path], read: Callable[[Path, Path], Sample], names: list[str], split: str
) -> LabelledSet:
    """`read` takes an image and its label file."""
    images = without_masks(list_images(folder), folder)
    images = images or without_masks(list_images(folder.absolute().parent), folder.absolute().parent)
    by_stem = defaultdict(list)
    for image in images:
        by_stem[image.stem].append(image)
    report_missing_images([path for path in documents if path.stem not in by_stem])
    labelled = {
        (image := _nearest(by_stem[path.stem], path)): read(image, path) for path in documents if path.stem in by_stem
    }
    image_folders = {image.parent for image in labelled}
    samples = [labelled.get(image) or Sample(image) for image in images if image.parent in image_folders]
    return select_split(LabelledSet(names, samples), folder, split)


def select_split(whole: LabelledSet, folder: Path, split: str) -> LabelledSet:
    """By the lists in `ImageSets`, or else by folders named after splits."""
    known = [word for words in SPLIT_SPELLINGS.values() for word in words]
    members: dict[str | None, list[Sample]] = defaultdict(list)
    lists = (visible_files(folder / "ImageSets" / task, (".txt",)) for task in ("Main", "Segmentation"))
    for listing in next(filter(None, lists), []):
        if listing.stem in (*known, "trainval", split):
            stems = set(read_lines(listing))
            members[listing.stem] = [s for s in whole.samples if not stems.isdisjoint((s.image.stem, s.image.name))]
    if not members:
        splits = {each: place_of(each, folder).split for each in {sample.image.parent for sample in whole.samples}}
        for sample in whole.samples:
            members[splits[sample.image.parent]].append(sample)
    if set(members) == {None}:
        members |= _by_path_lists(whole.samples, folder, known)
    samples, name = choose_split(members, folder, split)
    return replace(whole, samples=samples, split=name)


def _by_path_lists(samples: list[Sample], folder: Path, known: list[str]) -> dict[str | None, list[Sample]]:
    """By `train.txt` and the like, whose lines start with an image's path or name. One list alone splits nothing."""
    lists = [path for path in visible_files(folder, (".txt",), recursive=False) if path.stem in known]
    if len(lists) < 2:
        return {}
    by_stem = defaultdict(list)
    for sample in samples:
        by_stem[sample.image.stem].append(sample)
    members: dict[str | None, list[Sample]] = {listing.stem: [] for listing in lists}
    missing = []
    for listing in lists:
        for line in filter(None, read_lines(listing)):
            paths = (portable(line), portable(re.split(r"[\s,;]", line)[0]))
            named = [(path, by_stem[stem]) for path in paths for stem in (path.name, path.stem) if stem in by_stem]
            if named:
                path, found = named[0]
                image = _nearest([sample.image for sample in found], path)
                members[listing.stem].append(next(sample for sample in found if sample.image == image))
            else:
                missing.append(line)
    report_missing_images(missing)
    listed = {sample.image for each in members.values() for sample in each}
    return members | {None: [sample for sample in samples if sample.image not in listed]}


def choose_split(members: Mapping[str | None, list[Item]], source: Path, split: str) -> tuple[list[Item], str | None]:
    """`members` has the images of no split under None. If all are there, they are given, and the name is None."""
    present = sorted(filter(None, members), key=lambda word: (word not in spellings("train"), word))
    if not present:
        return members.get(None, []), None
    for word in spellings(split):
        if word in members:
            if members.get(None):
                logger.warning("Skipping %d images of %s that belong to no split.", len(members[None]), source)
            return members[word], split
    raise MissingSplitError(source, split, present)


def _nearest(images: list[Path], document: Path) -> Path:
    """Of the images with a document's stem, the one whose folders agree best with the document's."""
    shared = [
        len(set(Path(os.path.normpath(image.absolute())).parts) & set(document.absolute().parts)) for image in images
    ]
    best = [image for image, count in zip(images, shared, strict=True) if count == max(shared)]
    if len(best) > 1:
        raise DatasetError(f"{document} could belong to {best[0]} or to {best[1]}. Rename or remove one of them.")
    return best[0]
