import numpy as np
from numpy.typing import NDArray

from edgesdk.system.arrays import Array, Floats

# As in masks.h: factor, start, length, frame, first, kept_from and kept_before.
_Axis = tuple[int, int, int, int, int, float, float]

def measure_exposure(frame: Array, shift: int, reach: int, /) -> tuple[float, ...]:
    """The fields of `Figures`, from a grid of samples whose neighbours are `reach` pixels away."""

def letterbox(
    frame: Array,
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
    scores: Floats,
    boxes: Floats,
    stride: float,
    thresholds: Floats,
    multi_label: bool,
    extras: Floats | None = None,
    angle: str = "",
    /,
) -> bytes:
    """Candidates, as float32 rows of x1, y1, x2, y2, score, class and extras. An `angle` is "raw" or "sigmoid"."""

def decode_anchor_based(
    raw: Floats,
    anchors: Floats,
    stride: float,
    thresholds: Floats,
    multi_label: bool,
    objectness_only: bool,
    extras: Floats | None = None,
    /,
) -> bytes: ...
def decode_yolox(classes: Floats, boxes: Floats, stride: float, thresholds: Floats, multi_label: bool, /) -> bytes: ...
def decode_rows(scores: Floats, boxes: Floats, are_logits: bool, thresholds: Floats, multi_label: bool, /) -> bytes: ...
def select_cells(scores: Floats, thresholds: Floats, /) -> bytes:
    """As int32, the cells of a CxHxW map of logits that the decoders will look at."""

def gather_patches(features: Floats, cells: NDArray[np.int32], window: int, rows: Floats, /) -> None:
    """Write each cell's window of an HxWxC map to a row, and after it which positions lie on the map."""

def suppress(
    candidates: Floats,
    kind: str,
    iou: float,
    thresholds: Floats,
    agnostic: bool,
    room: int,
    angles: Floats | None = None,
    /,
) -> tuple[bytes, bytes]:
    """The first `room` survivors, best first, and as intp their places among the candidates."""

def oriented_overlaps(first: Floats, second: Floats, /) -> bytes:
    """The ProbIoU of each pair, as float32. A box is a row of centre, size and angle."""

def assemble_mask(
    prototypes: Floats,
    coefficients: Floats,
    across: _Axis,
    down: _Axis,
    by_probability: bool,
    pixels: NDArray[np.uint8],
    /,
) -> int:
    """Write a window of a mask, and return its area."""

def all_finite(values: Floats, /) -> bool: ...
def instruction_sets() -> tuple[str, ...]:
    """What this processor runs. The last is in use."""

def use_instruction_set(name: str, /) -> None:
    """Force an instruction set, for tests."""
