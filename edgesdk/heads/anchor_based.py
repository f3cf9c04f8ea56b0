"""The head of YOLOv5 and YOLOv7: for each anchor a box, its objectness and the classes."""

from collections.abc import Mapping

import numpy as np

from edgesdk import _imaging
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.rules import Rules
from edgesdk.system.arrays import Floats

OBJECTNESS = 4
FIRST_CLASS = 5


class AnchorBased(GridHead, frozen=True, tag="anchor-based"):
    @property
    def score_logits(self) -> range:
        return range(OBJECTNESS, FIRST_CLASS)

    def values(self, level: Level) -> dict[str, int]:
        return {level.scores: FIRST_CLASS + self.num_classes} | ({level.extras: self.extras} if self.extras else {})

    def decode_level(self, level: Level, outputs: Mapping[str, Floats], rules: Rules, thresholds: Floats) -> bytes:
        raw, anchors, extras = outputs[level.scores][0], np.array(level.anchors, np.float32), level.extras_in(outputs)
        return _imaging.decode_anchor_based(
            raw, anchors, level.stride, thresholds, rules.multi_label, rules.objectness_only, extras
        )
