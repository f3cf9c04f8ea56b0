"""Each family's own way to prepare a frame, and to turn scores into detections."""

from typing import NamedTuple

import msgspec

from edgesdk.bundle.manifest import REPEATED, Family, PixelFormat, Resize
from edgesdk.heads.base import Head
from edgesdk.heads.maps import MapHead
from edgesdk.heads.rules import Rules

IMAGENET = PixelFormat(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


class Defaults(NamedTuple):
    rules: Rules
    resize: Resize = "letterbox"
    antialias: bool = False
    pixels: PixelFormat = PixelFormat()
    layout: str | None = None
    """That of its outputs, if they are a map or boxes that the graph has decoded."""
    pad_value: int = 114


_NOMINAL, _DETR = Rules(box_mapping="nominal"), Rules(nms="none", multi_label=True)
_GFL = Rules(iou=0.6, max_det=100, multi_label=True)
_OF_MAPS = Rules(conf=0.5, nms="none")
_ANOMALIES = Defaults(_OF_MAPS, "stretch", antialias=True, layout="map,scores", pad_value=REPEATED)
RAW_HEADS = ("nanodet", "picodet")
"""The families whose exports end in the scores and the distributions of each level."""
DEFAULTS: dict[Family, Defaults] = {
    "ultralytics": Defaults(Rules(iou=0.7)),
    "yolov5": Defaults(Rules(max_det=1000, box_mapping="nominal")),
    "yolov6": Defaults(Rules(max_det=1000, box_mapping="nominal")),
    "yolov7": Defaults(_NOMINAL),
    "yolov9": Defaults(Rules(max_det=1000, box_mapping="nominal")),
    "yolox": Defaults(_NOMINAL, "top-left", pixels=PixelFormat("bgr", 255)),
    "rt-detr": Defaults(_DETR, "stretch", antialias=True, layout="cxcywh,normalized,logits"),  # D-FINE and DEIM too
    "rf-detr": Defaults(_DETR, "stretch", pixels=IMAGENET, layout="cxcywh,normalized,logits"),
    # Releases that do not pick the best pairs in the model take each query's best class.
    "ultralytics-rt-detr": Defaults(Rules(nms="none"), "stretch", layout="cxcywh,normalized,scores"),
    "nanodet": Defaults(
        _GFL, pixels=PixelFormat("bgr", 255, (103.53, 116.28, 123.675), (57.375, 57.12, 58.395)), pad_value=0
    ),
    "picodet": Defaults(_GFL, "stretch", pixels=IMAGENET),
    "patchcore": _ANOMALIES,
    "anomalib": _ANOMALIES,
    "classic": Defaults(_NOMINAL),  # YOLOv5 or YOLOv7, where it does not matter which
    "generic": Defaults(Rules()),
}


def family_rules(family: Family, head: Head, best_rows: int | None) -> Rules:
    """`best_rows` is how many boxes the model itself picks, with no NMS."""
    if isinstance(head, MapHead):
        return _OF_MAPS
    objectness_only = family == "yolov7" and head.num_classes == 1
    rules = msgspec.structs.replace(DEFAULTS[family].rules, objectness_only=objectness_only)
    if head.finds == "oriented boxes":
        rules = msgspec.structs.replace(rules, nms="fast")
    return msgspec.structs.replace(rules, nms="none", multi_label=True, max_det=best_rows) if best_rows else rules
