"""The head of YOLOv8-obb and later: an anchor-free one whose boxes are turned about their cell."""

from typing import Literal

from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.base import Outline

AngleForm = Literal["sigmoid", "raw"]


class Oriented(AnchorFree, frozen=True, tag="oriented"):
    angle: AngleForm = "sigmoid"
    """Clockwise, in radians: (sigmoid - 0.25) x pi, or the output as it is."""

    @property
    def finds(self) -> Outline:
        return "oriented boxes"

    @property
    def extras(self) -> int:
        return 1

    @property
    def _angle_form(self) -> str:
        return self.angle
