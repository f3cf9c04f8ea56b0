"""Pascal VOC sets: an XML file for each image."""

from pathlib import Path
from xml.etree import ElementTree

from edgesdk.datasets.pairing import pair_with_images
from edgesdk.datasets.samples import Label, LabelledSet, Sample, checked_labels
from edgesdk.datasets.sources import read_xml
from edgesdk.errors import DatasetError
from edgesdk.system.files import visible_files


def read_voc(folder: Path, split: str) -> LabelledSet:
    documents = {path: read_xml(path) for path in visible_files(folder, (".xml",))}
    documents = {path: root for path, root in documents.items() if root.tag == "annotation"}
    # From every split, so that they all number the classes alike.
    names = sorted({_class_name(item, path) for path, root in documents.items() for item in root.findall("object")})
    return pair_with_images(
        folder, documents, lambda image, path: _sample(image, path, documents[path], names), names, split
    )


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
