"""What every kind of head offers.

A candidate is a float32 row of x1, y1, x2, y2, score and class, in pixels of the network's input. Its extras
follow: the coefficients of its mask, or the angle by which the box is turned about its centre.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from edgesdk.heads.rules import Rules
from edgesdk.options import Count
from edgesdk.system.arrays import Floats, Shape, Size

CANDIDATE_COLUMNS = 6
"""Without the extras."""
Outline = Literal["boxes", "masks", "oriented boxes"]


class Head(Struct, frozen=True, tag_field="kind"):
    num_classes: Count

    def outputs(self, size: Size) -> dict[str, Shape]:
        """The outputs of the graph, for an input of this size."""
        raise NotImplementedError

    def decode(self, outputs: Mapping[str, Floats], rules: Rules, thresholds: Floats) -> Floats:
        """The candidates whose score exceeds their class's threshold. The caller checks the outputs for NaN."""
        raise NotImplementedError

    def cell_counts(self, size: Size) -> list[int]:
        """How many boxes each level predicts."""
        raise NotImplementedError

    @property
    def finds(self) -> Outline:
        return "boxes"

    @property
    def extras(self) -> int:
        """How many a candidate has."""
        return 0

    @property
    def keeps_order(self) -> bool:
        """Whether two runs on one input can be compared place by place."""
        return True

    def describe(self) -> str:
        raise NotImplementedError

    def describe_cell(self, cell: int, size: Size) -> str:
        """Where the cell lies that `decode` visits in this place."""
        raise NotImplementedError
