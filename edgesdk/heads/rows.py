"""A head whose graph has decoded its boxes: a DETR, or a model whose layout the user stated."""

from collections.abc import Mapping

from edgesdk.heads.base import Head
from edgesdk.heads.layout import Decoder, Layout, LevelLayout, packed_layout
from edgesdk.heads.rules import Rules
from edgesdk.options import Count
from edgesdk.system.arrays import Floats, Shape, Size

BOXES, SCORES = "boxes", "scores"


class Rows(Head, frozen=True, tag="rows"):
    """`boxes` are corners in pixels of the input, and `scores` have a column for each class."""

    rows: Count
    logits: bool
    unordered: bool
    """The network picks its rows by TopK, so rounding may change their order, and the last few of them."""

    def outputs(self, size: Size) -> dict[str, Shape]:
        return {BOXES: (1, self.rows, 4), SCORES: (1, self.rows, self.num_classes)}

    def decode(self, outputs: Mapping[str, Floats], rules: Rules, thresholds: Floats) -> Floats:
        return self.layout().candidates(outputs, rules, thresholds)

    def layout(self) -> Layout:
        level = LevelLayout(Decoder.ROWS, SCORES, BOXES, anchor_count=self.rows, are_probabilities=not self.logits)
        return packed_layout((level,))

    def cell_counts(self, size: Size) -> list[int]:
        return [self.rows]

    @property
    def keeps_order(self) -> bool:
        return not self.unordered

    def describe(self) -> str:
        return f"{self.rows} {'queries' if self.unordered else 'boxes'}, decoded in the graph"

    def describe_cell(self, cell: int, size: Size) -> str:
        return f"row {cell}"
