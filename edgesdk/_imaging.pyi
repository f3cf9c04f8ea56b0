from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from edgesdk.bundle.manifest import Resize
from edgesdk.system.arrays import Array, Floats, Size, Window

# As in masks.h: factor, start, length, frame, first, kept_from and kept_before.
_Axis = tuple[int, int, int, int, int, float, float]
_Placement = tuple[Size, Size, float, Resize, float]
_Zones = tuple[bytes, bytes]
Compute = Callable[[int], object]

LEAST_RELATIVE_SCALE: float

def measure_exposure(frame: Array, shift: int, scale: float, /) -> tuple[float, ...]:
    """The fields of `Figures`."""

def check_picture(frame: Array, shift: int, scale: float, limits: bytes, /) -> None: ...
def view_frame(framing: bytes, zones: _Zones, size: Size, is_tiled: bool, /) -> tuple[Window, float, _Placement]:
    """The region, and unless it is tiled, its scale and its placement. Raises `FrameError`, as `place` does."""

def place(frame: Size, like: Size, geometry: tuple[int, int, int, int], /) -> _Placement: ...
def rectangle(frame: Size, canvas: Size, scale: float, resize: Resize, aspect: float, /) -> Window: ...
def to_frame(placement: _Placement, boxes: Floats, nominal: bool, /) -> None:
    """In place. Rows that have an angle after their corners become rows of centre, size and angle."""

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

def decode_head(
    levels: bytes,
    tensors: list[Floats],
    thresholds: Floats,
    multi_label: bool,
    objectness_only: bool,
    compute: Compute | None = None,
    /,
) -> bytes:
    """Candidates, as float32 rows. With `compute`, NaN or infinity in a tensor raises `InferenceError`."""

def gather_patches(features: Floats, cells: NDArray[np.int32], window: int, rows: Floats, /) -> None:
    """Write each cell's window of an HxWxC map to a row, and after it which positions lie on the map."""

def suppress(
    candidates: Floats,
    kind: int,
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

def corners(boxes: Floats, /) -> bytes:
    """Of oriented boxes, as N x 4 x 2 float32."""

def share_within(corners: Floats, polygon: bytes, /) -> float:
    """How much of a convex quadrilateral lies in a polygon of float64 points."""

def large_enough(sides: Sequence[float], pixel_size: tuple[float, float], least: float, /) -> bool:
    """`sides` are a width, a height and an angle."""

def in_zones(zones: _Zones, shares: bytes, /) -> bytes:
    """From a row of float64 for each defect, with its share in each zone, to whether it counts."""

def check_zones_meet(zones: _Zones, region: Window, /) -> None: ...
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
