"""Heads that also give masks. A mask is a sum of prototypes, which all detections share, times its coefficients."""

from typing import ClassVar

from msgspec import Struct

from edgesdk.heads.anchor_based import AnchorBased
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.base import Outline
from edgesdk.options import Count
from edgesdk.system.arrays import Shape, Size

PROTOTYPES = "prototypes"


class Prototypes(Struct, frozen=True):
    count: Count = 32
    stride: Count = 4


class _WithMasks:
    __slots__ = ()
    prototypes: Prototypes

    @property
    def finds(self) -> Outline:
        return "masks"

    @property
    def extras(self) -> int:
        return self.prototypes.count

    def outputs(self, size: Size) -> dict[str, Shape]:
        shape = (1, self.prototypes.count, size[1] // self.prototypes.stride, size[0] // self.prototypes.stride)
        return {**super().outputs(size), PROTOTYPES: shape}  # type: ignore[misc]


class AnchorFreeMasks(_WithMasks, AnchorFree, frozen=True, tag="anchor-free with masks"):
    """YOLOv8-seg and later. The logits are resized to the frame, and then cut to the box."""

    cuts_first: ClassVar[bool] = False
    prototypes: Prototypes = Prototypes()


class AnchorBasedMasks(_WithMasks, AnchorBased, frozen=True, tag="anchor-based with masks"):
    """YOLOv5-seg. The probabilities are cut to the box, and then resized."""

    cuts_first: ClassVar[bool] = True
    prototypes: Prototypes = Prototypes()


Segmenting = AnchorFreeMasks | AnchorBasedMasks
