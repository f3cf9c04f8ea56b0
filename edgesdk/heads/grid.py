"""What the heads share that predict from each cell of some feature maps.

Cells are counted by level, anchor, row and column. A cell's values are its channels in each output of its level.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, Struct

from edgesdk.heads.base import Head
from edgesdk.heads.layout import Decoder, LevelLayout, packed_layout
from edgesdk.heads.rules import Rules
from edgesdk.options import Count
from edgesdk.system.arrays import Floats, Shape, Size


class Level(Struct, frozen=True, omit_defaults=True):
    """One scale of the head, and the graph outputs that hold it."""

    stride: Count
    scores: str
    boxes: str
    anchors: tuple[tuple[float, float], ...] = ()
    """Widths and heights in input pixels. A level with anchors has boxes and scores in one output."""
    classes: str = ""
    """Where the classes have an output of their own. `scores` is then that of the boxes, with their objectness."""
    extras: str = ""
    """The output of the mask coefficients, or of the angle."""

    @property
    def deferred(self) -> str:
        """The output that a sparse head computes only for the cells that pass."""
        return self.classes or self.boxes

    def grid(self, size: Size) -> tuple[int, int, int]:
        """Its cells, as anchors x rows x columns."""
        return len(self.anchors) or 1, size[1] // self.stride, size[0] // self.stride

    def by_anchor(self, output: Floats) -> Floats:
        """A view of an output as anchors x values x positions."""
        return output.reshape(len(self.anchors) or 1, -1, math.prod(output.shape[2:]))


class GridHead(Head, frozen=True):
    decoder: ClassVar[Decoder]
    levels: Annotated[tuple[Level, ...], Meta(min_length=1)]
    bins: Count = 1
    """The values for each side of a box. More than one are a distribution over its distance."""

    @property
    def score_logits(self) -> range:
        """The logits, among a cell's values, that no score of the cell exceeds. The rest is read only if one passes."""
        raise NotImplementedError

    def values(self, level: Level) -> dict[str, int]:
        """How many of a cell's values each output holds. The output of the scores comes first."""
        raise NotImplementedError

    def layout_of(self, level: Level, cells: Size) -> LevelLayout:
        """For a level of so many columns and rows."""
        anchors = len(level.anchors) or 1, level.anchors
        names = level.scores, level.boxes, level.extras
        return LevelLayout(self.decoder, *names, cells, level.stride, *anchors, self.bins, self.extras)

    def outputs(self, size: Size) -> dict[str, Shape]:
        return {
            name: (1, anchors * count, rows, columns)
            for level in self.levels
            for anchors, rows, columns in [level.grid(size)]
            for name, count in self.values(level).items()
        }

    def decode(self, outputs: Mapping[str, Floats], rules: Rules, thresholds: Floats) -> Floats:
        return self.decode_levels(self.levels, outputs, rules, thresholds)

    def decode_levels(
        self, levels: Iterable[Level], outputs: Mapping[str, Floats], rules: Rules, thresholds: Floats
    ) -> Floats:
        layouts = tuple(self.layout_of(level, outputs[level.scores].shape[:1:-1]) for level in levels)
        return packed_layout(layouts, self.extras).candidates(outputs, rules, thresholds)

    def cell_counts(self, size: Size) -> list[int]:
        return [math.prod(level.grid(size)) for level in self.levels]

    def blank(self, level: Level, name: str, output: Floats) -> Floats:
        """Makes it an output in which only the cells that are written later can be candidates."""
        if name == level.scores:
            logits = self.score_logits
            level.by_anchor(output)[:, logits.start : logits.stop] = -np.inf
        return output

    def describe(self) -> str:
        return f"{self.__struct_config__.tag}, strides {', '.join(str(level.stride) for level in self.levels)}"

    def describe_cell(self, cell: int, size: Size) -> str:
        for level in self.levels:
            if cell < math.prod(grid := level.grid(size)):
                anchor, row, column = np.unravel_index(cell, grid)
                place = f"stride {level.stride}, row {row}, column {column}"
                return f"{place}, anchor {anchor}" if level.anchors else place
            cell -= math.prod(grid)
        raise IndexError(cell)
