"""The head of YOLOv8 and later: for each cell the classes, and the distances to the four sides of a box."""

from collections.abc import Mapping

from edgesdk import _imaging
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.rules import Rules
from edgesdk.system.arrays import Floats


class AnchorFree(GridHead, frozen=True, tag="anchor-free"):
    @property
    def score_logits(self) -> range:
        return range(self.num_classes)

    def values(self, level: Level) -> dict[str, int]:
        extras = {level.extras: self.extras} if self.extras else {}
        return {level.scores: self.num_classes, level.boxes: 4 * self.bins, **extras}

    def decode_level(self, level: Level, outputs: Mapping[str, Floats], rules: Rules, thresholds: Floats) -> bytes:
        scores, boxes = outputs[level.scores][0], outputs[level.boxes][0]
        return _imaging.decode_anchor_free(
            scores, boxes, level.stride, thresholds, rules.multi_label, level.extras_in(outputs), self._angle_form
        )

    @property
    def _angle_form(self) -> str:
        return ""
