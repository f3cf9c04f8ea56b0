"""Which of a model's outputs are its answer."""

import re
from collections.abc import Sequence

from edgesdk.bundle.manifest import Family
from edgesdk.errors import ConversionError
from edgesdk.system.arrays import Shape

_BOX_NAME = re.compile(r"box|dets", re.IGNORECASE)


def answer_among(shapes: Sequence[Shape], names: Sequence[str], family: Family | None) -> list[int]:
    """The places of the decoded output and any prototypes; or of boxes and scores; or of boxes, scores and labels."""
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


def prototypes_among(shapes: Sequence[Shape]) -> list[int]:
    """The place of the first map that stands alone, if there is one. A head's raw maps come several in a row."""
    is_map = [False, *(len(shape) == 4 for shape in shapes), False]
    return [place for place in range(len(shapes)) if is_map[place : place + 3] == [False, True, False]][:1]
