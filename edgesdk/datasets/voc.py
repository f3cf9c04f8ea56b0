"""Pascal VOC sets: an XML file for each image. They are paired by file stem, since `<filename>` is often wrong."""

import os
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from edgesdk.datasets.samples import Label, LabelledSet, Sample, checked_labels, report_missing_images
from edgesdk.datasets.sources import SPLIT_SPELLINGS, MissingSplitError, read_bytes, read_lines, spellings
from edgesdk.errors import DatasetError
from edgesdk.images import list_images
from edgesdk.system.files import visible_files


def read_voc(folder: Path, split: str) -> LabelledSet:
    documents = {path: _parse(path) for path in visible_files(folder, (".xml",))}
    documents = {path: root for path, root in documents.items() if root.tag == "annotation"}
    # From every split, so that they all number the classes alike.
    names = sorted({_class_name(item, path) for path, root in documents.items() for item in root.findall("object")})

    images = list_images(folder) or list_images(folder.absolute().parent)
    by_stem = defaultdict(list)
    for image in images:
        if not image.parent.name.startswith("Segmentation"):  # VOC's masks share their images' stems
            by_stem[image.stem].append(image)
    report_missing_images([path for path in documents if path.stem not in by_stem])
    labelled = {
        (image := _nearest(by_stem[path.stem], path)): _sample(image, path, root, names)
        for path, root in documents.items()
        if path.stem in by_stem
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


def _parse(path: Path) -> ElementTree.Element:
    content = read_bytes(path).lstrip() or b"<annotation/>"
    try:
        return ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DatasetError(f"{path} is not valid XML in UTF-8: {error}.") from error


def _class_name(item: ElementTree.Element, path: Path) -> str:
    if name := item.findtext("name", "").strip():
        return name
    raise DatasetError(f"{path} has an <object> with no <name>. Name or remove it.")


def _sample(image: Path, path: Path, root: ElementTree.Element, names: list[str]) -> Sample:
    labels = []
    for number, item in enumerate(root.findall("object"), 1):
        place = f"{path}, object {number}"
        try:
            left, top, right, bottom = (
                float(item.findtext(f"bndbox/{tag}", "")) for tag in ("xmin", "ymin", "xmax", "ymax")
            )
        except ValueError as error:
            raise DatasetError(f"{place}: <bndbox> needs a number in each of xmin, ymin, xmax and ymax.") from error
        labels.append((place, Label(names.index(_class_name(item, path)), (left, top, right, bottom))))
    sides = [root.findtext(f"size/{tag}", "").strip() for tag in ("width", "height")]
    width, height = (int(side) if side.isdecimal() else 0 for side in sides)
    return Sample(image, checked_labels(labels), declared_size=(width, height) if width and height else None)
