"""The head of YOLOX: for each cell an offset, the logarithm of a size, objectness and the classes."""

from edgesdk.heads.anchor_based import FIRST_CLASS, OBJECTNESS
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.layout import Decoder, LevelLayout
from edgesdk.system.arrays import Size


class Yolox(GridHead, frozen=True, tag="yolox"):
    decoder = Decoder.YOLOX

    @property
    def score_logits(self) -> range:
        return range(OBJECTNESS, FIRST_CLASS)

    def values(self, level: Level) -> dict[str, int]:
        return {level.scores: FIRST_CLASS, level.classes: self.num_classes}

    def layout_of(self, level: Level, cells: Size) -> LevelLayout:
        return super().layout_of(level, cells)._replace(scores=level.classes)
