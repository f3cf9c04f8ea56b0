"""Heads that also give masks. A mask is a sum of prototypes, which all detections share, times its coefficients."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct

from edgesdk import _imaging
from edgesdk.heads.anchor_based import AnchorBased
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.base import CANDIDATE_COLUMNS, PrototypesFor
from edgesdk.heads.rules import Rules
from edgesdk.options import Count
from edgesdk.shapes.masks import MaskCrop, as_column
from edgesdk.shapes.outlines import Masks, OutlineKind, Outlines
from edgesdk.system.arrays import Floats, Shape, Size

if TYPE_CHECKING:
    from edgesdk.inference.letterbox import Placement

PROTOTYPES = "prototypes"


class Prototypes(Struct, frozen=True):
    count: Count = 32
    stride: Count = 4


class _WithMasks:
    __slots__ = ()
    finds: ClassVar[OutlineKind] = "masks"
    shared_outputs: ClassVar[tuple[str, ...]] = (PROTOTYPES,)
    cuts_first: ClassVar[bool] = False
    prototypes: Prototypes

    def outlines(
        self, kept: Floats, placement: "Placement", rules: Rules, prototypes: PrototypesFor | None
    ) -> Outlines:
        assert prototypes is not None
        xyxy = placement.to_frame(kept[:, :4], rules.box_mapping == "nominal")
        return Masks(
            xyxy, as_column(list(assemble_masks(self, kept, xyxy, placement, prototypes)) if len(kept) else [])
        )

    @property
    def extras(self) -> int:
        return self.prototypes.count

    def outputs(self, size: Size) -> dict[str, Shape]:
        shape = (1, self.prototypes.count, size[1] // self.prototypes.stride, size[0] // self.prototypes.stride)
        return {**super().outputs(size), PROTOTYPES: shape}  # type: ignore[misc]


class AnchorFreeMasks(_WithMasks, AnchorFree, frozen=True, tag="anchor-free with masks"):
    """YOLOv8-seg and later. The logits are resized to the frame, and then cut to the box."""

    drops_empty = True  # as Ultralytics does
    prototypes: Prototypes = Prototypes()


class AnchorBasedMasks(_WithMasks, AnchorBased, frozen=True, tag="anchor-based with masks"):
    """YOLOv5-seg. The probabilities are cut to the box, and then resized."""

    cuts_first = True
    prototypes: Prototypes = Prototypes()


def assemble_masks(
    head: _WithMasks, kept: Floats, xyxy: Floats, placement: "Placement", prototypes_for: PrototypesFor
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
