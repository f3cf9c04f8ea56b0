"""The head of YOLOv8-obb and later: an anchor-free one whose boxes are turned about their cell."""

from typing import Literal

from edgesdk.errors import OptionError
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.base import Head, Outline
from edgesdk.heads.rules import Rules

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


def check_rules_fit(rules: Rules, head: Head) -> None:
    if rules.nms == "merge" and isinstance(head, Oriented):
        raise OptionError("nms='merge' cannot average oriented boxes, whose angles differ. Choose another kind of NMS.")
