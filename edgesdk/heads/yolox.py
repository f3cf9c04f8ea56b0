"""The head of YOLOX: for each cell an offset, the logarithm of a size, objectness and the classes."""

from collections.abc import Mapping

from edgesdk import _imaging
from edgesdk.heads.anchor_based import FIRST_CLASS, OBJECTNESS
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.rules import Rules
from edgesdk.system.arrays import Floats


class Yolox(GridHead, frozen=True, tag="yolox"):
    @property
    def score_logits(self) -> range:
        return range(OBJECTNESS, FIRST_CLASS)

    def values(self, level: Level) -> dict[str, int]:
        return {level.scores: FIRST_CLASS, level.classes: self.num_classes}

    def decode_level(self, level: Level, outputs: Mapping[str, Floats], rules: Rules, thresholds: Floats) -> bytes:
        classes, boxes = outputs[level.classes][0], outputs[level.boxes][0]
        return _imaging.decode_yolox(classes, boxes, level.stride, thresholds, rules.multi_label)
