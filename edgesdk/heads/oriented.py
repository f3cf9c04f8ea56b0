"""The head of YOLOv8-obb and later: an anchor-free one whose boxes are turned about their cell."""

from typing import TYPE_CHECKING, Literal

from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.base import CANDIDATE_COLUMNS, PrototypesFor
from edgesdk.heads.grid import Level
from edgesdk.heads.layout import LevelLayout
from edgesdk.heads.rules import Rules
from edgesdk.shapes.outlines import OrientedBoxes, Outlines
from edgesdk.system.arrays import Floats, Size

if TYPE_CHECKING:
    from edgesdk.inference.letterbox import Placement

AngleForm = Literal["sigmoid", "raw"]


class Oriented(AnchorFree, frozen=True, tag="oriented"):
    finds = "oriented boxes"
    angle: AngleForm = "sigmoid"
    """Clockwise, in radians: (sigmoid - 0.25) x pi, or the output as it is."""

    def angles(self, candidates: Floats) -> Floats:
        return candidates[:, CANDIDATE_COLUMNS].copy()

    def outlines(
        self, kept: Floats, placement: "Placement", rules: Rules, prototypes: PrototypesFor | None
    ) -> Outlines:
        return OrientedBoxes.of(placement.to_frame(kept[:, [0, 1, 2, 3, CANDIDATE_COLUMNS]]))

    @property
    def extras(self) -> int:
        return 1

    def layout_of(self, level: Level, cells: Size) -> LevelLayout:
        return super().layout_of(level, cells)._replace(angle=self.angle)
