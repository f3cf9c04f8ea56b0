from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
# As in masks.h: factor, start, length, frame, first, kept_from and kept_before.
_Axis = tuple[int, int, int, int, int, float, float]

def measure_exposure(frame: NDArray[Any], shift: int, reach: int, /) -> tuple[float, ...]:
    """The fields of `Figures`, from a grid of samples whose neighbours are `reach` pixels away."""

def letterbox(
    frame: NDArray[Any],
    canvas: NDArray[np.uint8],
    rectangle: tuple[int, int, int, int],
    pad: int,
    blue_first: bool,
    shift: int,
    antialias: bool = False,
    /,
) -> bool:
    """Resize an HxWxC frame into (left, top, width, height) of a 3xHxW canvas. False if a sample was too large."""

def decode_anchor_free(
    scores: _Floats,
    boxes: _Floats,
    stride: float,
    thresholds: _Floats,
    multi_label: bool,
    extras: _Floats | None = None,
    angle: str = "",
    /,
) -> bytes:
    """Candidates, as float32 rows of x1, y1, x2, y2, score, class and extras. An `angle` is "raw" or "sigmoid"."""

def decode_anchor_based(
    raw: _Floats,
    anchors: _Floats,
    stride: float,
    thresholds: _Floats,
    multi_label: bool,
    objectness_only: bool,
    extras: _Floats | None = None,
    /,
) -> bytes: ...
def decode_yolox(
    classes: _Floats, boxes: _Floats, stride: float, thresholds: _Floats, multi_label: bool, /
) -> bytes: ...
def decode_rows(
    scores: _Floats, boxes: _Floats, are_logits: bool, thresholds: _Floats, multi_label: bool, /
) -> bytes: ...
def select_cells(scores: _Floats, thresholds: _Floats, /) -> bytes:
    """As int32, the cells of a CxHxW map of logits that the decoders will look at."""

def gather_patches(features: _Floats, cells: NDArray[np.int32], window: int, rows: _Floats, /) -> None:
    """Write each cell's window of an HxWxC map to a row, and after it which positions lie on the map."""

def suppress(
    candidates: _Floats,
    kind: str,
    iou: float,
    thresholds: _Floats,
    agnostic: bool,
    room: int,
    angles: _Floats | None = None,
    /,
) -> tuple[bytes, bytes]:
    """The first `room` survivors, best first, and as intp their places among the candidates."""

def oriented_overlaps(first: _Floats, second: _Floats, /) -> bytes:
    """The ProbIoU of each pair, as float32. A box is a row of centre, size and angle."""

def assemble_mask(
    prototypes: _Floats,
    coefficients: _Floats,
    across: _Axis,
    down: _Axis,
    by_probability: bool,
    pixels: NDArray[np.uint8],
    /,
) -> int:
    """Write a window of a mask, and return its area."""

def all_finite(values: _Floats, /) -> bool: ...
def instruction_sets() -> tuple[str, ...]:
    """What this processor runs. The last is in use."""

def use_instruction_set(name: str, /) -> None:
    """Force an instruction set, for tests."""
