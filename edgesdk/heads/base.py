"""What every kind of head offers.

A candidate is a float32 row of x1, y1, x2, y2, score and class, in pixels of the network's input. Its extras
follow: the coefficients of its mask, or the angle by which the box is turned about its centre.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

from edgesdk.heads.rules import Rules
from edgesdk.options import Count
from edgesdk.shapes.outlines import OutlineKind, Outlines
from edgesdk.system.arrays import Array, Floats, Shape, Size

if TYPE_CHECKING:
    from edgesdk.inference.letterbox import Placement

CANDIDATE_COLUMNS = 6
"""Without the extras."""
PrototypesFor = Callable[[Array], Floats]
"""Gives the prototypes. They need to be right only in some windows of them: rows of left, top, right and bottom."""


class Head(Struct, frozen=True, tag_field="kind"):
    finds: ClassVar[OutlineKind] = "boxes"
    drops_empty: ClassVar[bool] = False
    """Whether a detection with no area is left out."""
    shared_outputs: ClassVar[tuple[str, ...]] = ()
    """Those that belong to no cell."""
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

    def angles(self, candidates: Floats) -> Floats | None:
        """By which NMS turns their boxes."""
        return None

    def outlines(
        self, kept: Floats, placement: "Placement", rules: Rules, prototypes: PrototypesFor | None
    ) -> Outlines:
        """Those of some candidates, in pixels of the frame."""
        return Outlines(placement.to_frame(kept[:, :4], rules.box_mapping == "nominal"))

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
