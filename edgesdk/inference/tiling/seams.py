"""Making one box of what several tiles saw of one defect.

Two tiles can be compared only in the strip that both see. There the pieces of one defect have the same footprint,
however far each runs on outside it, and neighbouring defects have different ones. Boxes are compared only with those
in that strip, so the work grows with the number of tiles and not with its square.

A thin defect is the exception. An error of a few pixels is much of its width, and a tile often loses it before the
edge. So thin pieces are also one defect where they lie along each other.

A box is a row of x1, y1, x2, y2, score and class, in pixels of the frame.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk.inference.tiling.grid import Grid
from edgesdk.shapes.boxes import lengthwise
from edgesdk.shapes.outlines import Outlines
from edgesdk.system.arrays import Floats

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

EDGE_MARGIN = 3.0
"""A box that ends this close to a tile's edge, in pixels of the network's input, may go on beyond it."""
SAME_IOU = 0.5
PIECE_INSIDE = 0.5
"""The share of a cut piece that must lie in another box for it to be a part of that."""
THIN = 3
"""A thin piece is at least this many times as long as it is wide."""

_PARALLEL = np.cos(np.radians(20))
# Of their mean width: how far apart the centre lines of two views of one thin defect may be.
_MOST_ASIDE = 0.8
# A thin box that is shorter than this share of all its pieces together has missed a part of the defect.
_WHOLE_LENGTH = 0.8
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)


class Groups(NamedTuple):
    """The pieces of each defect."""

    boxes: Floats
    members: list[Indices]
    """The one that leads is first."""
    is_partial: Mask
    """No tile saw all of it, so its box spans all members. Otherwise it is the leader's."""
    is_sliver: Mask
    """It is no defect, but the edge of one that another tile saw better."""


def join(boxes: Floats, tile: Indices, grid: Grid, margin: float, agnostic: bool, outlines: Outlines) -> Groups:
    """From the boxes that survived NMS in each tile. `tile` numbers the tile of each, in rising order."""
    pieces, occupied = _Pieces(boxes, tile, grid, margin, outlines), set(tile.tolist())
    links = [pieces.links(*pair, agnostic) for pair in grid.neighbours() if not occupied.isdisjoint(pair)]
    group = _groups(np.concatenate([np.empty((0, 3)), *links]), pieces.tile)

    # Each group is led by its best whole box, or else by its best piece.
    is_cut = np.asarray(pieces.cut.any(axis=1))
    order = np.lexsort((-pieces.boxes[:, 4], is_cut, group))
    starts = np.unique(group[order], return_index=True)[1]
    leaders, ordered = order[starts], pieces.boxes[order]
    extent = np.maximum.reduceat(ordered[:, :4] * _OUTWARDS, starts) * _OUTWARDS

    joined = pieces.boxes[leaders]
    # A box may stop short of its tile's edge although another tile sees the defect run on past it.
    partial = is_cut[leaders] | ~_within(extent, pieces.views[pieces.tile[leaders]])
    partial |= pieces.is_thin[leaders] & (_diagonal(joined) < _WHOLE_LENGTH * _diagonal(extent))
    joined[partial, :4] = extent[partial]
    joined[:, 4] = np.maximum.reduceat(ordered[:, 4], starts)
    # A sliver of one class often looks like another. The tile that saw all of it has the last word. But what two
    # tiles found survives, in its own box unless another of its class holds it.
    meets_outseen, is_held = pieces.overlaps()
    is_seen_twice = (np.diff(starts, append=len(order)) > 1) | meets_outseen[leaders]
    is_spare = ~is_seen_twice | np.logical_or.reduceat(is_held[order], starts)
    is_sliver = np.logical_and.reduceat(pieces.outseen[order], starts) & is_spare
    return Groups(joined, np.split(order, starts)[1:], partial, is_sliver)


def add_large(joined: Floats, overall: Floats, least: Sequence[float], agnostic: bool) -> Floats:
    """Add the boxes of a whole-frame pass that are wider or higher than `least`, and that the tiles did not find."""
    added = []
    for box in overall[(overall[:, 2:4] - overall[:, :2] > least).any(axis=1)]:
        shared = _shared_area(box[:4], joined[:, :4]) * ((joined[:, 5] == box[5]) | agnostic)
        same = shared > SAME_IOU * (_area(box[:4]) + _area(joined[:, :4]) - shared)
        if not (same & (joined[:, 4] >= box[4])).any():
            joined = joined[~same]
            added.append(box)
    return np.vstack([joined, *added])


class _Pieces:
    """The boxes of all tiles, and how the tiles' edges bear on them."""

    def __init__(self, boxes: Floats, tile: Indices, grid: Grid, margin: float, outlines: Outlines) -> None:
        self.boxes, self.tile, self._outlines, self._margin = boxes.copy(), tile, outlines, margin
        self._rectangles = lengthwise(outlines.rectangles())
        self.is_thin: Mask = self._rectangles[:, 2] > THIN * self._rectangles[:, 3]
        windows = np.array(grid.windows, np.float32)
        # The corners of an oriented box may lie beyond its tile.
        self.boxes[:, :4] = boxes[:, :4].clip(np.tile(windows[tile, :2], 2), np.tile(windows[tile, 2:], 2))
        self._firsts = np.searchsorted(tile, np.arange(len(windows) + 1)).tolist()
        is_seam = windows != np.concatenate([windows[0, :2], windows[-1, 2:]])
        # Grown by the margin, so that even tiles with no overlap share a strip.
        self.views = windows + margin * _OUTWARDS
        self._interiors = np.where(is_seam, windows - margin * _OUTWARDS, self.views)
        self.cut: Mask = (self.boxes[:, :4] - self._interiors[self.tile]) * _OUTWARDS > 0
        """For each side of each box, whether a seam ends it."""
        self._reach = np.where(self.cut, self.views[self.tile], self.boxes[:, :4])
        self.outseen = np.zeros(len(self.boxes), np.bool_)
        """Cut boxes whose every pixel another tile sees too, and what lies beyond the cut. Set by `links`."""
        self._meetings = [np.empty((2, 0), np.intp)]

    def overlaps(self) -> tuple[Mask, Mask]:
        """Which boxes overlap an outseen one of another tile, and which lie mostly in a lasting one of their class."""
        pairs = np.hstack(self._meetings)
        ours, theirs = np.hstack([pairs, pairs[::-1]])
        own, other = self.boxes[ours], self.boxes[theirs]
        is_inside = (_shared_area(own[:, :4], other[:, :4]) > PIECE_INSIDE * _area(own)) & (own[:, 5] == other[:, 5])
        numbers, is_outseen = np.arange(len(self.boxes)), self.outseen[theirs]
        return np.isin(numbers, ours[is_outseen]), np.isin(numbers, ours[is_inside & ~is_outseen])

    def links(self, first: int, second: int, agnostic: bool) -> NDArray[np.float64]:
        """A row of strength and two indices for each pair of boxes in two tiles that may be one defect."""
        strip = _intersection(self.views[first], self.views[second])
        (ours, our_cut), (theirs, their_cut) = (
            self._in_strip(first, second, strip),
            self._in_strip(second, first, strip),
        )
        if not (len(ours) and len(theirs)):
            return np.empty((0, 3))
        own, other = self._footprints(ours, strip)[:, None], self._footprints(theirs, strip)
        shared = _shared_area(own, other)
        rows, columns = np.nonzero(shared)
        self._meetings.append(np.stack([ours[rows], theirs[columns]]))
        is_alike = (self.boxes[ours, 5, None] == self.boxes[theirs, 5]) | agnostic
        shared *= is_alike
        iou = shared / (_area(own) + _area(other) - shared)
        linked = iou > SAME_IOU
        linked |= our_cut[:, None] & (shared > PIECE_INSIDE * _area(own))
        linked |= their_cut & (shared > PIECE_INSIDE * _area(other))
        # Both cross the whole strip. The boxes of a slanting scratch then have only its passage in common.
        linked |= our_cut[:, None] & their_cut & (shared > 0)
        if (are_thin := is_alike & self.is_thin[ours, None] & self.is_thin[theirs]).any():
            linked |= are_thin & _lie_along(self._rectangles[ours], self._rectangles[theirs], self._margin)
        rows, columns = np.nonzero(linked)
        ours, theirs = ours[rows], theirs[columns]
        return np.column_stack([iou[linked] * np.minimum(self.boxes[ours, 4], self.boxes[theirs, 4]), ours, theirs])

    def _footprints(self, pieces: Indices, strip: Floats) -> Floats:
        """The boxes of two slanting cracks may be nearly the same, but not the places where they cross a seam."""
        boxes = _intersection(self._reach[pieces], strip)
        is_narrow = np.tile(strip[2:] - strip[:2] <= 2 * self._margin + 1, 2)  # as with no overlap: no pixel is shared
        for box, piece in zip(boxes, pieces.tolist(), strict=True):
            if (covered := self._outlines.hull_within(piece, strip)) is not None:
                box[:] = np.where(is_narrow, box, _intersection(covered + self._margin * _OUTWARDS, box))
        return boxes

    def _in_strip(self, tile: int, other: int, strip: Floats) -> tuple[Indices, Mask]:
        """A tile's boxes that the other tile sees some of, and whether it sees beyond where each is cut."""
        near = np.arange(self._firsts[tile], self._firsts[tile + 1])
        if not len(near):
            return near, np.empty(0, np.bool_)
        near = near[_shared_area(self._reach[near], strip) > 0]
        runs_on = (self.cut[near] & ((self.views[other] - self.views[tile]) * _OUTWARDS > 0)).any(axis=1)
        self.outseen[near] |= runs_on & _within(self._reach[near], self._interiors[other])
        return near, runs_on


def _groups(links: NDArray[np.float64], tile: Indices) -> Indices:
    """A label for each box. Strong links go first, and two boxes that one tile told apart are never put together."""
    group = list(range(len(tile)))
    members = [{home: index} for index, home in enumerate(tile.tolist())]
    for first, second in links[np.argsort(-links[:, 0], kind="stable"), 1:].astype(np.intp).tolist():
        small, large = sorted((group[first], group[second]), key=lambda label: len(members[label]))
        if members[large].keys().isdisjoint(members[small].keys()):
            members[large].update(members[small])
            for index in members[small].values():
                group[index] = large
    return np.array(group, np.intp)


def _lie_along(first: Floats, second: Floats, least_width: float) -> Mask:
    """For each pair of lengthwise boxes: they are parallel, and overlap in the middle of their common length."""
    x, y, length, width, angle = first.T[:, :, None]
    other_x, other_y, other_length, other_width, other_angle = second.T
    # The second's centre and direction, seen along the first.
    ahead = (other_x - x) * np.cos(angle) + (other_y - y) * np.sin(angle)
    aside = (other_y - y) * np.cos(angle) - (other_x - x) * np.sin(angle)
    turn = other_angle - angle
    reach = np.abs(np.cos(turn)) * other_length / 2
    start, end = np.maximum(ahead - reach, -length / 2), np.minimum(ahead + reach, length / 2)
    apart = np.abs(aside + ((start + end) / 2 - ahead) * np.tan(turn))
    mean_width = np.maximum((width + other_width) / 2, least_width)
    return np.asarray((np.abs(np.cos(turn)) > _PARALLEL) & (start < end) & (apart < _MOST_ASIDE * mean_width))


def _diagonal(boxes: Floats) -> Floats:
    return np.asarray(np.hypot(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]))


def _intersection(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.minimum(first * _OUTWARDS, second * _OUTWARDS) * _OUTWARDS, np.float32)


def _area(boxes: Floats) -> Floats:
    return np.asarray(np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0))


def _shared_area(first: Floats, second: Floats) -> Floats:
    return _area(_intersection(first, second))


def _within(inner: Floats, outer: Floats) -> Mask:
    return np.asarray(((inner - outer) * _OUTWARDS <= 0).all(axis=-1))
