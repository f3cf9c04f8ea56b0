"""Each family's own defaults for turning scores into detections."""

from typing import Literal

import msgspec

from edgesdk.heads.base import Head
from edgesdk.heads.rules import Rules

Family = Literal["ultralytics", "yolov5", "yolov7", "classic", "generic"]

_RULES: dict[Family, Rules] = {
    "ultralytics": Rules(iou=0.7),
    "yolov5": Rules(max_det=1000, box_mapping="nominal"),
    "yolov7": Rules(box_mapping="nominal"),
    "classic": Rules(box_mapping="nominal"),  # YOLOv5 or YOLOv7, where it does not matter which
    "generic": Rules(),
}


def family_rules(family: Family, head: Head, best_rows: int | None) -> Rules:
    """`best_rows` is how many boxes an NMS-free head keeps."""
    rules = msgspec.structs.replace(_RULES[family], objectness_only=family == "yolov7" and head.num_classes == 1)
    return msgspec.structs.replace(rules, nms="none", multi_label=True, max_det=best_rows) if best_rows else rules
