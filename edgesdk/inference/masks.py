"""From mask coefficients and prototypes to masks at the frame's own resolution."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.heads.base import CANDIDATE_COLUMNS
from edgesdk.heads.segmenting import Segmenting
from edgesdk.inference.letterbox import Placement
from edgesdk.shapes.masks import MaskCrop
from edgesdk.system.arrays import Floats

PrototypesFor = Callable[[NDArray[np.int64]], Floats]
"""Gives the prototypes. They need to be right only in some windows of them: rows of left, top, right and bottom."""


def assemble_masks(
    head: Segmenting, kept: Floats, xyxy: Floats, placement: Placement, prototypes_for: PrototypesFor
) -> Iterator[MaskCrop]:
    """`kept` are some candidates, at least one, and `xyxy` their boxes in the frame."""
    stride, rectangle, frame = head.prototypes.stride, placement.rectangle, placement.frame
    origin, gain = np.array(rectangle[:2] * 2), np.divide(rectangle[2:] * 2, frame * 2)
    on_prototypes = kept[:, :4] / stride
    if head.cuts_first:  # the mask then ends with a whole prototype, which may lie beyond the box
        xyxy = placement.to_frame(
            (np.ceil(on_prototypes) * stride + np.array([-1, -1, 1, 1]) * stride / 2).astype(np.float32)
        )
    windows = np.ceil(xyxy)
    outer_pixels = (windows + np.array([0.5, 0.5, -0.5, -0.5])) * gain + origin
    prototypes = prototypes_for((outer_pixels // stride).astype(np.int64) + np.array([-1, -1, 2, 2]))

    # The prototypes are first enlarged until the padding is a whole number of their pixels.
    step = 1 if head.cuts_first else math.gcd(stride, *rectangle)
    across, down = ((stride // step, rectangle[at] // step, rectangle[2 + at] // step, frame[at]) for at in (0, 1))
    each = zip(kept[:, CANDIDATE_COLUMNS:], windows.astype(np.int64).tolist(), on_prototypes.tolist(), strict=True)
    for coefficients, (left, top, right, bottom), (x1, y1, x2, y2) in each:
        if right <= left or bottom <= top:
            yield MaskCrop(left, top)
            continue
        pixels = np.empty((bottom - top, right - left), np.uint8)
        area = _imaging.assemble_mask(
            prototypes, coefficients, (*across, left, x1, x2), (*down, top, y1, y2), head.cuts_first, pixels
        )
        yield MaskCrop.of(pixels, left, top, area)
