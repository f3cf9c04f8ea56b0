"""CVAT's own format, "CVAT for images": one XML file with the shapes of every image."""

import logging
import math
import re
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from edgesdk.datasets.folder_names import means_bad, split_named
from edgesdk.datasets.outlines import Box, box_around, ellipse, rectangle
from edgesdk.datasets.pairing import choose_split
from edgesdk.datasets.samples import Label, LabelledSet, Sample, checked_labels, report_missing_images
from edgesdk.datasets.sources import portable, read_bytes, read_xml
from edgesdk.errors import DatasetError
from edgesdk.limits import check_frame_size
from edgesdk.shapes.masks import MaskCrop
from edgesdk.shapes.run_lengths import from_run_lengths
from edgesdk.system.files import visible_files

logger = logging.getLogger(__name__)

_SHAPES = ("box", "polygon", "polyline", "ellipse", "mask")


def is_cvat(path: Path) -> bool:
    content = read_bytes(path).replace(b"\0", b"")  # which UTF-16 has between the letters
    return bool(re.search(rb"<annotations[\s>]", content) and re.search(rb"<(image|track|meta)[\s>]", content))


def cvat_files(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder, (".xml",)) if is_cvat(path)]


def read_cvat(root: Path, files: list[Path], split: str) -> LabelledSet:
    documents = {path: _parse(path) for path in files}
    names = _class_names(list(documents.values()))
    members: dict[str | None, list[tuple[Path, Element]]] = defaultdict(list)
    for path, document in documents.items():
        words = reversed(path.relative_to(root).with_suffix("").parts)
        of_file = next(filter(None, map(split_named, words)), None)
        for image in document.findall("image"):
            members[split_named(image.get("subset", "")) or of_file].append((path, image))
    chosen, name = choose_split(members, root, split)

    is_oriented = any(box.get("rotation") for each in documents.values() for box in each.iter("box"))
    samples: dict[Path, Sample] = {}
    missing, left_out = [], Counter[str]()
    for path, image in chosen:
        if (file := _image_file(path, image)) is None:
            missing.append(image.get("name"))
        elif file in samples:
            raise DatasetError(f"{path} labels {file} a second time. Keep only the labels that are right.")
        else:
            samples[file] = _sample(file, path, image, names, is_oriented)
            left_out.update(shape.tag for shape in image if shape.tag not in _SHAPES)
    report_missing_images(missing)
    if left_out:
        counts = ", ".join(f"{count} <{tag}>" for tag, count in left_out.items())
        logger.warning("Skipping CVAT labels that cover no area of the image: %s.", counts)
    return LabelledSet(names, list(samples.values()), name)


def _parse(path: Path) -> Element:
    document = read_xml(path)
    if document.tag != "annotations":
        raise DatasetError(f'{path} is not a file in the format "CVAT for images". For a VOC set, give its folder.')
    if document.find("track") is not None:
        raise DatasetError(f'{path} holds the tracks of a video. Export it again as "CVAT for images".')
    return document


def _class_names(documents: list[Element]) -> list[str]:
    """In the project's order. A label that is used only as a tag is no class."""
    shapes = [shape for document in documents for shape in document.iterfind("image/*")]
    drawn = {_label_of(shape) for shape in shapes if shape.tag != "tag"}
    tags = {_label_of(shape) for shape in shapes} - drawn
    listed = [name.text or "" for document in documents for name in document.iterfind("meta//labels/label/name")]
    return [name for name in dict.fromkeys([*map(str.strip, listed), *sorted(drawn)]) if name and name not in tags]


def _label_of(shape: Element) -> str:
    return shape.get("label", "").strip()


def _image_file(path: Path, image: Element) -> Path | None:
    name, here = portable(image.get("name", "")), path.absolute().parent
    inner = [f"images/{image.get('subset', '')}", f"images/{path.stem}", "images", ""]
    folders = [above / each for above in (here, here.parent) for each in inner]
    # The frames of a video are listed without their suffix.
    spellings = [str(name), f"{name}.PNG", f"{name}.png", f"{name}.jpg"]
    return next((file for folder in folders for each in spellings if (file := folder / each).is_file()), None)


def _sample(file: Path, path: Path, image: Element, names: list[str], is_oriented: bool) -> Sample:
    """Shapes with the same label and group are parts of one object."""
    sides = [image.get(side, "").strip() for side in ("width", "height")]
    size = (int(sides[0]), int(sides[1])) if all(map(str.isdecimal, sides)) else None
    objects: dict[tuple[str, int], list[Label]] = defaultdict(list)
    marked_bad = False
    for number, shape in enumerate(image, 1):
        place, name = f"{path}, {image.get('name')}", _label_of(shape)
        if shape.tag == "tag":
            marked_bad |= name in names or means_bad(name)
            continue
        marked_bad = True  # also where the shape is left out
        if shape.tag in _SHAPES:
            try:
                if not name:
                    raise ValueError("it has no label")
                label = _label(shape, names.index(name), is_oriented)
            except ValueError as error:
                raise DatasetError(f"{place}, shape {number}: the <{shape.tag}> cannot be read: {error}.") from None
            group = shape.get("group_id", "0")
            objects[f"{place}, " + (f"shape {number}" if group == "0" else f"group {group}"), label.class_id].append(
                label
            )
    blank = Sample(file, declared_size=size)
    labels = checked_labels((place, _joined(parts, blank)) for (place, _), parts in objects.items())
    return Sample(file, labels, declared_size=size, marked_bad=marked_bad and not labels)


def _label(shape: Element, class_id: int, is_oriented: bool) -> Label:
    if shape.tag == "mask":
        mask = _mask(shape)
        return Label(class_id, mask.window, outline=mask)
    degrees = _number(shape.get("rotation", "0"))
    if shape.tag == "box":
        left, top, right, bottom = _numbers(shape, "xtl", "ytl", "xbr", "ybr")
        box: Box = left, top, right, bottom
        if not is_oriented or right <= left or bottom <= top:
            return Label(class_id, box)
        polygon = rectangle(box, degrees)
    elif shape.tag == "ellipse":
        x, y, across, down = _numbers(shape, "cx", "cy", "rx", "ry")
        polygon = ellipse((x - across, y - down, x + across, y + down), degrees)
    else:
        points = [point.split(",") for point in shape.get("points", "").split(";")]
        if any(len(point) != 2 for point in points):
            raise ValueError("its points must be written as x,y;x,y")
        polygon = tuple(_number(value) for point in points for value in point)
    is_outline = shape.tag != "polyline" and len(polygon) >= 6
    return Label(class_id, box_around([polygon]), outline=(polygon,) if is_outline else ())


def _mask(shape: Element) -> MaskCrop:
    """Its runs go along the rows of its own box, where COCO's go down the columns of the frame."""
    left, top, width, height = map(round, _numbers(shape, "left", "top", "width", "height"))
    check_frame_size(width, height)
    turned = from_run_lengths([int(run) for run in shape.get("rle", "").split(",")], (height, width))
    return MaskCrop.of(np.ascontiguousarray(turned.pixels.T), left + turned.top, top + turned.left)


def _joined(parts: list[Label], sample: Sample) -> Label:
    if len(parts) == 1:
        return parts[0]
    whole = Label(parts[0].class_id, box_around([part.xyxy for part in parts]))
    outlined = [part for part in parts if part.outline]
    if any(isinstance(part.outline, MaskCrop) for part in outlined):
        return whole._replace(outline=MaskCrop.union([sample.mask(part) for part in outlined]))
    return whole._replace(outline=tuple(tuple(each.ravel().tolist()) for p in outlined for each in sample.polygons(p)))


def _numbers(shape: Element, *keys: str) -> list[float]:
    if absent := [key for key in keys if key not in shape.attrib]:
        raise ValueError(f"it has no {absent[0]}")
    return [_number(shape.attrib[key]) for key in keys]


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number")
    return number
