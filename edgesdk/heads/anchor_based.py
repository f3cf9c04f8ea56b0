"""The head of YOLOv5 and YOLOv7: for each anchor a box, its objectness and the classes."""

from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.layout import Decoder

OBJECTNESS = 4
FIRST_CLASS = 5


class AnchorBased(GridHead, frozen=True, tag="anchor-based"):
    decoder = Decoder.ANCHOR_BASED

    @property
    def score_logits(self) -> range:
        return range(OBJECTNESS, FIRST_CLASS)

    def values(self, level: Level) -> dict[str, int]:
        return {level.scores: FIRST_CLASS + self.num_classes} | ({level.extras: self.extras} if self.extras else {})
