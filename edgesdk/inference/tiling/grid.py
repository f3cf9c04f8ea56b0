"""Where the tiles of a frame lie."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from edgesdk.system.arrays import Size, Window

Span = tuple[int, int]


class Grid(NamedTuple):
    """Tiles are numbered row by row."""

    columns: list[Span]
    rows: list[Span]

    @classmethod
    def covering(cls, frame: Size, tile: Size, overlap: float) -> "Grid":
        """The fewest tiles that share at least `overlap` of their side with each neighbour, evenly spread."""
        return cls(_spans(frame[0], tile[0], overlap), _spans(frame[1], tile[1], overlap))

    @property
    def windows(self) -> list[Window]:
        return [(left, top, right, bottom) for top, bottom in self.rows for left, right in self.columns]

    def neighbours(self) -> Iterator[tuple[int, int]]:
        """Each pair of tiles that overlap or touch, once."""
        width = len(self.columns)
        for (row, other_row), (column, other_column) in itertools.product(_meeting(self.rows), _meeting(self.columns)):
            first, second = row * width + column, other_row * width + other_column
            if first < second:
                yield first, second


def longest_step(side: int, overlap: float) -> int:
    """From the start of one tile to that of the next."""
    return max(side - round(side * overlap), 1)


def _spans(length: int, side: int, overlap: float) -> list[Span]:
    if length <= side:
        return [(0, length)]
    steps = math.ceil((length - side) / longest_step(side, overlap))
    starts = (step * (length - side) // steps for step in range(steps + 1))
    return [(start, start + side) for start in starts]


def _meeting(spans: list[Span]) -> Iterator[tuple[int, int]]:
    """The indices of spans that overlap or touch, in both orders, and each with itself."""
    for index, (_, end) in enumerate(spans):
        yield index, index
        for later in range(index + 1, len(spans)):
            if spans[later][0] > end:
                break
            yield from ((index, later), (later, index))
