"""The head of YOLOv8 and later: for each cell the classes, and the distances to the four sides of a box."""

from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.layout import Decoder


class AnchorFree(GridHead, frozen=True, tag="anchor-free"):
    decoder = Decoder.ANCHOR_FREE

    @property
    def score_logits(self) -> range:
        return range(self.num_classes)

    def values(self, level: Level) -> dict[str, int]:
        extras = {level.extras: self.extras} if self.extras else {}
        return {level.scores: self.num_classes, level.boxes: 4 * self.bins, **extras}
