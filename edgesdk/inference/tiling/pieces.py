"""What the tiles of a frame found, and joining it: boxes, masks and oriented boxes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edgesdk.detections import Detections, concatenated
from edgesdk.inference.tiling.grid import Grid
from edgesdk.inference.tiling.seams import Groups, Indices, Mask, add_large, join
from edgesdk.shapes.boxes import corners_of, corners_within, hull_within, hulls_of, least_rectangle
from edgesdk.shapes.masks import MaskCrop, as_column
from edgesdk.system.arrays import Floats


class Pieces(NamedTuple):
    found: Detections
    """In pixels of the frame, tile by tile."""
    tile: Indices

    @classmethod
    def of(cls, tiles: Sequence[Detections]) -> "Pieces":
        return cls(concatenated(tiles), np.repeat(np.arange(len(tiles)), [len(found) for found in tiles]))

    def grouped(self, grid: Grid, margin: float, agnostic: bool) -> Groups:
        rows, masks, oriented = _rows(self.found), self.found.mask_crops, self.found.xywhr

        def footprint(piece: int, window: Floats) -> Floats | None:
            if oriented is not None:
                return hull_within(oriented[piece], window)
            assert masks is not None
            mask: MaskCrop = masks[piece]
            return mask.hull_within(window)

        if oriented is not None:  # its corners may lie beyond its tile
            windows = np.array(grid.windows, np.float32)[self.tile]
            rows[:, :4] = rows[:, :4].clip(np.tile(windows[:, :2], 2), np.tile(windows[:, 2:], 2))
        rectangles = oriented
        if masks is not None:
            rectangles = np.array([mask.rectangle() for mask in masks], np.float32).reshape(-1, 5)
        return join(rows, self.tile, grid, margin, agnostic, None if rectangles is None else footprint, rectangles)

    def joined(self, groups: Groups, wanted: Mask) -> Detections:
        """One detection for each of the wanted groups."""
        members = [groups.members[index] for index in np.flatnonzero(wanted)]
        leaders, own = self.found[np.array([each[0] for each in members], np.intp)], self.found
        changes: dict[str, Any] = {"xyxy": groups.boxes[wanted, :4], "confidence": groups.boxes[wanted, 4]}
        for index in np.flatnonzero(groups.is_partial[wanted]):
            if own.mask_crops is not None and leaders.mask_crops is not None:
                leaders.mask_crops[index] = MaskCrop.union(list(own.mask_crops[members[index]]))
            if own.xywhr is not None and leaders.xywhr is not None and len(members[index]) > 1:
                leaders.xywhr[index] = least_rectangle(corners_of(own.xywhr[members[index]]))
        if leaders.xywhr is not None:
            changes["xyxy"] = hulls_of(leaders.xywhr)
        return dataclasses.replace(leaders, **changes)


def with_large(joined: Detections, overall: Detections, least: Sequence[float], agnostic: bool) -> Detections:
    """See `add_large`."""
    both = concatenated([joined, overall])
    numbered = np.column_stack([_rows(both), np.arange(len(both), dtype=np.float32)])
    return both[add_large(numbered[: len(joined)], numbered[len(joined) :], least, agnostic)[:, -1].astype(np.intp)]


def _rows(found: Detections) -> Floats:
    return np.column_stack([found.xyxy, found.confidence, found.class_id.astype(np.float32)])


def cut_to_rows(found: Detections, top: int, bottom: int) -> Detections:
    """The part of each detection that lies between two rows."""
    changes: dict[str, Any] = {"xyxy": found.xyxy.clip([-np.inf, top] * 2, [np.inf, bottom] * 2).astype(np.float32)}
    if found.mask_crops is not None:
        changes["mask_crops"] = as_column(
            [crop.cut_to((0, top, found.frame_size[0], bottom)) for crop in found.mask_crops]
        )
    if found.xywhr is not None:
        parts = (corners_within(box, window) for box, window in zip(found.xywhr, changes["xyxy"], strict=True))
        boxes = [box if part is None else least_rectangle(part) for box, part in zip(found.xywhr, parts, strict=True)]
        changes["xywhr"] = np.array(boxes, np.float32).reshape(-1, 5)
        changes["xyxy"] = hulls_of(changes["xywhr"])
    return dataclasses.replace(found, **changes)
