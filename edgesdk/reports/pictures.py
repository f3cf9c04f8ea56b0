"""A frame with marks on it, as `picture.html` draws it. The names stand beside the frame, where they hide nothing."""

import base64
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from edgesdk.datasets import Sample
from edgesdk.detections import Detections
from edgesdk.evaluation.matching import FALSE_ALARM, match_boxes
from edgesdk.images.drawing import draw_heat
from edgesdk.images.frame import as_frame
from edgesdk.shapes.boxes import BOX_CORNERS
from edgesdk.shapes.heat import Heat
from edgesdk.system.arrays import Array

Kind = Literal["lost", "missed", "false", "added", "found", "kept"]
"""Worst first. Each is a class in the style sheet."""

# In pixels of the page. An A4 sheet is about 700 wide, so two pictures fit side by side, or one wide one.
_WIDTH, _WIDE, _HEIGHT, _LINE = 195, 530, 270, 13
_LEAST_LINES, _MOST_NAMES, _LETTERS = 6, 10, 24
_SHARPNESS = 3


class Mark(NamedTuple):
    kind: Kind
    outlines: Sequence[Array]
    name: str
    confidence: float | None = None


class Drawn(NamedTuple):
    """A mark in pixels of the page."""

    kind: Kind
    outlines: list[Any]
    text: str = ""
    text_y: float = 0
    anchor: Sequence[float] = ()
    """Where the line to its name starts."""


class Picture(NamedTuple):
    size: tuple[float, float]
    height: float
    """With the names."""
    jpeg: str
    """In base 64."""
    marks: list[Drawn]
    unnamed: int


def marks_of(found: Detections, kind: Kind) -> list[Mark]:
    return [
        Mark(kind, outlines or [around], box.class_name, box.confidence)  # a mask may be empty
        for box, outlines, around in zip(found, found.outlines.polygons(), found.xyxy[:, BOX_CORNERS], strict=True)
    ]


def marks_against_labels(
    found: Detections, sample: Sample, names: Sequence[str], is_lost: NDArray[np.bool_] | None = None
) -> list[Mark]:
    """The detections as found or false, and the labels that have none as missed or lost."""
    matched = match_boxes(found, sample, by_class=True)
    marks = marks_of(found[matched == FALSE_ALARM], "false") + marks_of(found[matched != FALSE_ALARM], "found")
    for index, (label, box) in enumerate(zip(sample.labels, sample.boxes, strict=True)):
        if index not in matched and not label.crowd:
            kind: Kind = "lost" if is_lost is not None and is_lost[index] else "missed"
            marks.append(Mark(kind, [box[BOX_CORNERS]], names[label.class_id]))
    return marks


def picture_of(sample: Sample, marks: Sequence[Mark], bit_depth: int | None, heat: Sequence[Heat] = ()) -> Picture:
    width, height = sample.size
    scale = min((_WIDE if width > 1.6 * height else _WIDTH) / width, _HEIGHT / height)
    pixels = as_frame(sample.image, bit_depth=bit_depth).to_bgr()
    size = [max(round(side * min(_SHARPNESS * scale, 1)), 1) for side in sample.size]
    small = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)
    draw_heat(small, heat, sample.size)
    jpeg = cv2.imencode(".jpg", small)[1]

    marks = sorted(marks, key=lambda mark: get_args(Kind).index(mark.kind))
    lines = max(int(height * scale // _LINE), _LEAST_LINES)
    # Dozens of outlines would hide the frame. The last line says how many have no name.
    named = len(marks) if len(marks) <= min(lines, _MOST_NAMES) else min(lines, _MOST_NAMES) - 1
    unnamed = len(marks) - named
    marks = marks[:named] + [mark for mark in marks[named:] if mark.kind in ("lost", "missed")]
    drawn = [Drawn(mark.kind, [np.round(each * scale, 1).tolist() for each in mark.outlines]) for mark in marks]
    drawn[:named] = _with_names(marks[:named], drawn[:named], lines - 1 if unnamed else lines)
    shown = round(width * scale, 1), round(height * scale, 1)
    return Picture(shown, max(shown[1], lines * _LINE), base64.b64encode(jpeg.tobytes()).decode(), drawn, unnamed)


def _with_names(marks: Sequence[Mark], drawn: Sequence[Drawn], lines: int) -> list[Drawn]:
    """Each name gets a line of its own, as near to the height of its mark as the others allow."""
    anchors = [max((point for each in one.outlines for point in each), key=lambda xy: (xy[0], -xy[1])) for one in drawn]
    placed, line = list(drawn), -1
    for rank, index in enumerate(sorted(range(len(marks)), key=lambda index: anchors[index][1])):
        line = min(max(int(anchors[index][1] // _LINE), line + 1), lines - len(marks) + rank)
        placed[index] = drawn[index]._replace(
            text=_text(marks[index]), text_y=(line + 0.5) * _LINE, anchor=anchors[index]
        )
    return placed


def _text(mark: Mark) -> str:
    score = "" if mark.confidence is None else f" {mark.confidence:.2f}"
    room = _LETTERS - len(mark.kind) - len(score)
    name = mark.name if len(mark.name) <= room else f"{mark.name[: room - 1]}…"
    return f"{mark.kind} {name}{score}"
