"""A head whose graph has decoded its boxes: a DETR, or a model whose layout the user stated."""

from collections.abc import Mapping

import numpy as np

from edgesdk import _imaging
from edgesdk.heads.base import Head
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
        packed = _imaging.decode_rows(outputs[SCORES][0], outputs[BOXES][0], self.logits, thresholds, rules.multi_label)
        return np.frombuffer(packed, np.float32).reshape(-1, 6)

    def cell_counts(self, size: Size) -> list[int]:
        return [self.rows]

    @property
    def keeps_order(self) -> bool:
        return not self.unordered

    def describe(self) -> str:
        return f"{self.rows} {'queries' if self.unordered else 'boxes'}, decoded in the graph"

    def describe_cell(self, cell: int, size: Size) -> str:
        return f"row {cell}"
