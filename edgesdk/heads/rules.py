"""The thresholds and the NMS that turn scores into detections."""

from typing import Literal

import msgspec
from msgspec import Struct

from edgesdk.errors import OptionError
from edgesdk.options import Count, Share, checked

NmsKind = Literal["greedy", "fast", "soft-linear", "soft-gaussian", "merge", "none"]


class Rules(Struct, frozen=True):
    """How the model's own framework turns scores into detections."""

    conf: Share = 0.25
    iou: Share = 0.45
    nms: NmsKind = "greedy"
    agnostic: bool = False
    max_det: Count = 300
    multi_label: bool = False
    """A cell reports every class over the threshold, as NMS-free heads do, and not only its best."""
    objectness_only: bool = False
    """The score ignores the class output, as in a one-class YOLOv7."""
    box_mapping: Literal["exact", "nominal"] = "exact"
    """Classic YOLO maps boxes back by the scale and padding it intended, before they were rounded to pixels."""


def override_rules(rules: Rules, **options: object) -> Rules:
    """The rules with each option that is not None in place of its default."""
    unknown = options.keys() - Rules.__annotations__.keys()
    if unknown:
        raise OptionError(f"Unknown detection rules: {', '.join(sorted(unknown))}.")
    given = {
        name: checked(name, value, Rules.__annotations__[name]) for name, value in options.items() if value is not None
    }
    return msgspec.structs.replace(rules, **given)
