"""Which of a model's outputs are its answer."""

import re
from collections.abc import Sequence
from typing import NoReturn

from edgesdk.bundle.manifest import Family
from edgesdk.converters.importers.families import RAW_HEADS
from edgesdk.errors import ConversionError
from edgesdk.system.arrays import Shape

_BOX_NAME = re.compile(r"box|dets", re.IGNORECASE)


def answer_among(shapes: Sequence[Shape], names: Sequence[str], family: Family | None) -> list[int]:
    """The places of the decoded output and any prototypes; or of boxes and scores; or of boxes, scores and labels."""
    if family == "anomalib":  # its map and its score
        return list(range(len(shapes)))[:2]
    if family in RAW_HEADS:
        return _raw_levels(shapes) or _refuse_as_raw(shapes)
    if family in (None, "generic") and _raw_levels(shapes):
        raise ConversionError(
            "This model gives class scores and raw values of boxes for each level, and leaves their decoding to the "
            "caller. If it is a NanoDet or a PicoDet, pass --family nanodet or --family picodet. For another model, "
            "add the decoding to it so that it ends in boxes and scores, and state their form with --layout."
        )
    rows = [place for place, shape in enumerate(shapes) if len(shape) == 3]
    if [len(shape) for shape in shapes] == [2, 3, 2] and "labels" in names[0]:
        return [1, 2, 0]
    if rows[:1] != [0]:
        return [0]
    alike = [place for place in rows if min(shapes[place][1:]) == min(shapes[0][1:])]
    if family == "yolov9":  # its auxiliary heads come first
        return alike[-1:]
    if family not in (None, "generic", "rt-detr", "rf-detr"):
        return [0, *prototypes_among(shapes)]
    if rows[1:2] == [1] and shapes[0][1] == shapes[1][1] and (boxes := [at for at in (0, 1) if shapes[at][2] == 4]):
        first = max(boxes, key=lambda place: bool(_BOX_NAME.search(names[place])))  # four classes look like a box
        return [first, 1 - first]
    if len(alike) > 1:
        raise ConversionError(
            f"This model has {len(alike)} outputs that may be its boxes, of shapes {[shapes[at] for at in alike]}. "
            "For a YOLOv9, whose main head is the last, pass --family yolov9. For another model, make it return only "
            "the one that it predicts with."
        )
    return [0, *prototypes_among(shapes)]


def _raw_levels(shapes: Sequence[Shape]) -> list[int]:
    """The places of each level's scores and then of each level's distributions, if the outputs are such pairs."""
    by_cells: dict[int, list[int]] = {}
    for place, shape in enumerate(shapes):
        by_cells.setdefault(shape[1] if len(shape) == 3 else 0, []).append(place)
    pairs = list(by_cells.values())
    if len(pairs) < 2 or 0 in by_cells or any(len(pair) != 2 for pair in pairs):
        return []
    widths = {(shapes[scores][2], shapes[sides][2]) for scores, sides in pairs}
    if len(widths) > 1 or (sides := widths.pop()[1]) % 4 or sides <= 4:
        return []
    return [pair[which] for which in (0, 1) for pair in pairs]


def _refuse_as_raw(shapes: Sequence[Shape]) -> NoReturn:
    raise ConversionError(
        "This family needs two outputs of fixed shape for each level: the scores, and then the distributions of the "
        f"distances. This model's are {list(shapes)}. One output that holds both, as NanoDet-Plus has, does not tell "
        "where its cells lie. Add the decoding to the model so that it ends in boxes and scores, and state their form "
        "with --layout in place of --family."
    )


def prototypes_among(shapes: Sequence[Shape]) -> list[int]:
    """The place of the first map that stands alone, if there is one. A head's raw maps come several in a row."""
    is_map = [False, *(len(shape) == 4 for shape in shapes), False]
    return [place for place in range(len(shapes)) if is_map[place : place + 3] == [False, True, False]][:1]
