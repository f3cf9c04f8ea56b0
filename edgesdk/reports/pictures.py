"""A frame with its labels and detections, as `picture.html` draws it."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2

from edgesdk.datasets import Sample
from edgesdk.detections import Detections
from edgesdk.evaluation.agreement import has_counterpart
from edgesdk.images.frame import as_frame
from edgesdk.shapes.boxes import BOX_CORNERS
from edgesdk.system.arrays import Size

COLOURS = ("#4f9ef8", "#f2711c")
"""For the reference, and for the model to be signed off."""
_LABEL_COLOUR = "#19c43a"
_LONGEST_SIDE = 900
# Of a wide, bold font, as a share of its size.
_LETTER_WIDTH = 0.68


class Mark(NamedTuple):
    outlines: list[Any]
    colour: str
    line: float
    dashes: str
    text: str
    place: tuple[float, float]


class Picture(NamedTuple):
    size: Size
    jpeg: str
    """In base 64."""
    font_size: float
    marks: list[Mark]


def picture_of(
    sample: Sample, names: Sequence[str], results: Sequence[Detections | None], bit_depth: int | None
) -> Picture:
    """`results` are those of the reference and of the model to be signed off. With no `names`, no labels are drawn."""
    (width, height), font_size = sample.size, round(max(sample.size[0], sample.size[1] / 2) / 27, 1)
    pixels, scale = as_frame(sample.image, bit_depth=bit_depth).to_bgr(), min(_LONGEST_SIDE / max(sample.size), 1)
    small = cv2.resize(pixels, [max(round(side * scale), 1) for side in sample.size], interpolation=cv2.INTER_AREA)

    def place(x: float, y: float, text: str) -> tuple[float, float]:
        left = max(min(x, width - _LETTER_WIDTH * font_size * len(text)), 0)
        return round(left, 1), round(min(max(y, font_size), height - font_size / 4), 1)

    shown = [(found, colour) for found, colour in zip(results, COLOURS, strict=True) if found is not None]
    has_outlines = any(found.outlines.kind != "boxes" for found, _ in shown)
    marks = []
    for label, box in zip(sample.labels, sample.boxes, strict=True) if names else ():
        outlines, name = (has_outlines and sample.polygons(label)) or [box[BOX_CORNERS]], names[label.class_id]
        below = place(float(box[0]), float(box[3]) + font_size, name)
        marks.append(Mark(_listed(outlines), _LABEL_COLOUR, 1.5, "4 3", name, below))
    for found, colour in shown:
        is_on_top = found is shown[-1][0]
        is_named = is_on_top | ~has_counterpart(found, shown[-1][0])  # or else two names would cover each other
        for box, outlines, named in zip(found, found.outlines.polygons(), is_named, strict=True):
            text = f"{box.class_name} {box.confidence:.2f}" if named else ""
            above = place(box.xyxy[0], box.xyxy[1] - font_size / 4, text)
            marks.append(Mark(_listed(outlines), colour, 1.5 if is_on_top else 4, "", text, above))
    return Picture(sample.size, base64.b64encode(cv2.imencode(".jpg", small)[1].tobytes()).decode(), font_size, marks)


def _listed(outlines: Sequence[Any]) -> list[Any]:
    return [points.tolist() for points in outlines]
