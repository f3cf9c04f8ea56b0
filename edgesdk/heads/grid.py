"""What the heads share that predict from each cell of some feature maps.

Cells are counted by level, anchor, row and column. A cell's values are its channels in each output of its level.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from edgesdk.heads.base import CANDIDATE_COLUMNS, Head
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

    def extras_in(self, outputs: Mapping[str, Floats]) -> Floats | None:
        return outputs[self.extras][0] if self.extras else None

    def grid(self, size: Size) -> tuple[int, int, int]:
        """Its cells, as anchors x rows x columns."""
        return len(self.anchors) or 1, size[1] // self.stride, size[0] // self.stride

    def by_anchor(self, output: Floats) -> Floats:
        """A view of an output as anchors x values x positions."""
        return output.reshape(len(self.anchors) or 1, -1, math.prod(output.shape[2:]))


class GridHead(Head, frozen=True):
    levels: Annotated[tuple[Level, ...], Meta(min_length=1)]
    bins: Count = 1
    """The values for each side of a box. More than one are a distribution over its distance."""

    @property
    def gate(self) -> range:
        """The logits, among a cell's values, that no score of the cell exceeds. The rest is read only if one passes."""
        raise NotImplementedError

    def values(self, level: Level) -> dict[str, int]:
        """How many of a cell's values each output holds. The output of the scores comes first."""
        raise NotImplementedError

    def decode_level(self, level: Level, outputs: Mapping[str, Floats], rules: Rules, thresholds: Floats) -> bytes:
        raise NotImplementedError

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
        packed = b"".join([self.decode_level(level, outputs, rules, thresholds) for level in levels])
        return np.frombuffer(packed, np.float32).reshape(-1, CANDIDATE_COLUMNS + self.extras)

    def cell_counts(self, size: Size) -> list[int]:
        return [math.prod(level.grid(size)) for level in self.levels]

    def blank(self, level: Level, name: str, output: Floats) -> Floats:
        """Makes it an output in which only the cells that are written later can be candidates."""
        if name == level.scores:
            level.by_anchor(output)[:, self.gate.start : self.gate.stop] = -np.inf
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
