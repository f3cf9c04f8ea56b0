"""Sets with a label file for each image. The two are paired by stem, since the name inside is often wrong."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from edgesdk.datasets.samples import LabelledSet, Sample, report_missing_images
from edgesdk.datasets.sources import SPLIT_SPELLINGS, MissingSplitError, read_lines, spellings
from edgesdk.errors import DatasetError
from edgesdk.images import list_images
from edgesdk.system.files import visible_files


def pair_with_images(
    folder: Path, documents: Collection[Path], read: Callable[[Path, Path], Sample], names: list[str], split: str
) -> LabelledSet:
    """`read` takes an image and its label file."""
    images = list_images(folder) or list_images(folder.absolute().parent)
    by_stem = defaultdict(list)
    for image in images:
        if not image.parent.name.startswith("Segmentation"):  # VOC's masks share their images' stems
            by_stem[image.stem].append(image)
    report_missing_images([path for path in documents if path.stem not in by_stem])
    labelled = {
        (image := _nearest(by_stem[path.stem], path)): read(image, path) for path in documents if path.stem in by_stem
    }
    image_folders = {image.parent for image in labelled}
    samples = [labelled.get(image) or Sample(image) for image in images if image.parent in image_folders]
    return _select_split(LabelledSet(names, samples), folder, split)


def _select_split(whole: LabelledSet, folder: Path, split: str) -> LabelledSet:
    """By the lists in `ImageSets/Main`, or else by folders named after splits."""
    known = [word for words in SPLIT_SPELLINGS.values() for word in words]
    members: dict[str, list[Sample]] = defaultdict(list)
    for listing in visible_files(folder / "ImageSets" / "Main", (".txt",)):
        if listing.stem in (*known, "trainval", split):
            stems = set(read_lines(listing))
            members[listing.stem] = [s for s in whole.samples if not stems.isdisjoint((s.image.stem, s.image.name))]
    if not members:
        for sample in whole.samples:
            inner = sample.image.relative_to(folder).parts if sample.image.is_relative_to(folder) else ()
            for word in {part.lower() for part in inner}.intersection(known):
                members[word].append(sample)
    if not members:
        return whole
    for word in spellings(split):
        if word in members:
            return LabelledSet(whole.names, members[word], split)
    raise MissingSplitError(folder, split, sorted(members))


def _nearest(images: list[Path], document: Path) -> Path:
    """Of the images with a document's stem, the one whose folders agree best with the document's."""
    shared = [
        len(set(Path(os.path.normpath(image.absolute())).parts) & set(document.absolute().parts)) for image in images
    ]
    best = [image for image, count in zip(images, shared, strict=True) if count == max(shared)]
    if len(best) > 1:
        raise DatasetError(f"{document} could belong to {best[0]} or to {best[1]}. Rename or remove one of them.")
    return best[0]
