"""What the tiles of a frame found, and joining it: boxes, masks and oriented boxes."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesdk.detections import Detections, concatenated
from edgesdk.inference.tiling.grid import Grid
from edgesdk.inference.tiling.seams import Groups, Indices, Mask, add_large, join
from edgesdk.system.arrays import Floats


class Pieces(NamedTuple):
    found: Detections
    """In pixels of the frame, tile by tile."""
    tile: Indices

    @classmethod
    def of(cls, tiles: Sequence[Detections]) -> "Pieces":
        return cls(concatenated(tiles), np.repeat(np.arange(len(tiles)), [len(found) for found in tiles]))

    def grouped(self, grid: Grid, margin: float, agnostic: bool) -> Groups:
        return join(_rows(self.found), self.tile, grid, margin, agnostic, self.found.outlines)

    def joined(self, groups: Groups, wanted: Mask) -> Detections:
        """One detection for each of the wanted groups."""
        members = [groups.members[index] for index in np.flatnonzero(wanted)]
        leaders = self.found[np.array([each[0] for each in members], np.intp)]
        parts = [
            each if partial else each[:1] for each, partial in zip(members, groups.is_partial[wanted], strict=True)
        ]
        outlines = self.found.outlines.joined(parts, groups.boxes[wanted, :4])
        return dataclasses.replace(leaders, confidence=groups.boxes[wanted, 4], **vars(outlines))


def with_large(joined: Detections, overall: Detections, least: Sequence[float], agnostic: bool) -> Detections:
    """See `add_large`."""
    both = concatenated([joined, overall])
    numbered = np.column_stack([_rows(both), np.arange(len(both), dtype=np.float32)])
    return both[add_large(numbered[: len(joined)], numbered[len(joined) :], least, agnostic)[:, -1].astype(np.intp)]


def _rows(found: Detections) -> Floats:
    return np.column_stack([found.xyxy, found.confidence, found.class_id.astype(np.float32)])


def cut_to_rows(found: Detections, top: int, bottom: int) -> Detections:
    """The part of each detection that lies between two rows."""
    return dataclasses.replace(found, **vars(found.outlines.cut_to_rows(top, bottom)))
