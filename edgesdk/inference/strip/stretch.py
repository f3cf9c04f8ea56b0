"""An unbroken stretch of a strip: its rows become rows of tiles, and defects leave as soon as no tile can add to them.

Places along the strip are Python integers. Boxes count from the first row that is still held, so they stay exact.
"""

import copy
import dataclasses
from collections.abc import Iterator

import numpy as np

from edgesdk.detections import concatenated, moved
from edgesdk.images.frame import Frame
from edgesdk.inference.counting import counted, for_strips
from edgesdk.inference.inspector import Inspector
from edgesdk.inference.network import Call
from edgesdk.inference.strip.parts import StripPart
from edgesdk.inference.tiling.grid import Grid, Span, longest_step
from edgesdk.inference.tiling.pieces import Pieces, cut_to_rows
from edgesdk.inference.tiling.seams import Groups, Mask
from edgesdk.inference.tiling.tiler import inspect_tiles
from edgesdk.system.arrays import Size

_USUAL_LENGTH_IN_TILES = 8
# Of a tile's height: rows that are kept above a defect, for the margin of its crop.
_SPARE_SHARE = 0.25


class Stretch:
    def __init__(self, inspector: Inspector, call: Call, first_row: int, size: Size, max_length: int | None) -> None:
        """`size` is that of its first chunk."""
        self.inspector, self._call = inspector, call
        self._settings = for_strips(inspector.views.settings)
        self._plan = plan = inspector.views.tiles
        left, _, right, _ = inspector.views.of(size, is_chunk=True).region
        spans = Grid.covering((right - left, 1), plan.tile, plan.settings.tile_overlap).columns
        self._columns = [(left + start, left + end) for start, end in spans]
        self._height, self._step = plan.tile[1], longest_step(plan.tile[1], plan.settings.tile_overlap)
        self._max_length = max_length or _USUAL_LENGTH_IN_TILES * self._height
        self._origin = self._next_top = self._end = first_row
        """The first row that is held, that of the next tiles, and the row after the last."""
        self._seen_to = first_row
        """The row after that of the last part."""
        self._chunks: list[Frame] = []
        self._tile_rows: list[Span] = []
        """Those of the open pieces, and the one before them, which tells that their upper edge is a seam."""
        self._open: Pieces | None = None

    @property
    def first_held_row(self) -> int:
        return self._origin

    def takes(self, chunk: Frame) -> bool:
        held = self._chunks[0]
        return (held.pixels.shape[1:], *held[1:]) == (chunk.pixels.shape[1:], *chunk[1:])

    def add(self, chunk: Frame) -> Iterator[StripPart]:
        self._chunks.append(chunk)
        self._end += chunk.size[1]
        if self._next_top + self._height > self._end:
            self._chunks[-1] = chunk.copy()  # a camera fills the same buffer again
            return
        self._gather()
        while tops := range(self._next_top, self._end - self._height + 1, self._step)[
            : self._max_length // self._step + 1
        ]:
            yield self._advance([(top, top + self._height) for top in tops], is_last=False)

    def finish(self, goes_on: bool) -> Iterator[StripPart]:
        """With `goes_on`, the material does not end here, so what touches the last row is marked as continuing."""
        self._gather()
        if self._seen_to < self._end or (self._open is not None and len(self._open.found)):
            yield self._last_part(goes_on)

    def preview(self) -> StripPart:
        """What `finish` would give now."""
        self._gather()
        twin = copy.copy(self)
        twin._tile_rows = self._tile_rows.copy()
        return twin._last_part(goes_on=True)

    def unseen_rows(self) -> tuple[int, Frame]:
        """The first of the rows that are in no part yet, and their pixels."""
        held = self._chunks[0]
        return self._seen_to, held.crop(0, self._seen_to - self._origin, *held.size)

    def give_up(self) -> Iterator[StripPart]:
        """The open defects, as far as they were seen, for when the network has failed on the rows after them."""
        if self._open is not None and len(self._open.found):
            yield self._advance([], is_last=True, goes_on=True)

    def _last_part(self, goes_on: bool) -> StripPart:
        new_rows = [(self._next_top, self._end)] if self._seen_to < self._end else []
        return self._advance(new_rows, is_last=True, goes_on=goes_on)

    def _gather(self) -> None:
        pixels = np.concatenate([chunk.pixels for chunk in self._chunks])
        pixels.flags.writeable = False  # parts share it with later tiles
        self._chunks = [self._chunks[0]._replace(pixels=pixels)]

    def _advance(self, new_rows: list[Span], is_last: bool, goes_on: bool = False) -> StripPart:
        frame = self._chunks[0].crop(0, 0, self._chunks[0].size[0], (new_rows or self._tile_rows)[-1][1] - self._origin)
        pieces, height = self._with_new_tiles(frame, new_rows), frame.size[1]
        self._next_top += self._step * len(new_rows)
        ahead = [] if is_last else [(self._next_top, self._next_top + self._height)]
        groups = pieces.grouped(self._grid([*self._tile_rows, *ahead]), self._plan.margin, self._call.rules.agnostic)

        boundary, bottoms = self._next_top - self._origin, pieces.found.xyxy[:, 3]
        meets_next = (bottoms > boundary - self._plan.margin) & (not is_last)
        is_open, is_cut = _any_member(groups, meets_next), _any_member(groups, bottoms > height - self._plan.margin)
        is_too_long = is_open & is_cut & (boundary - groups.boxes[:, 1] >= self._max_length)
        complete = ~is_open & ~groups.is_sliver
        results = [dataclasses.replace(pieces.joined(groups, complete), continuing=is_cut[complete] & goes_on)]
        kept = _pieces_of(groups, is_open & ~is_too_long, len(bottoms))
        rest = Pieces(pieces.found[kept], pieces.tile[kept])
        if is_too_long.any():
            heads = cut_to_rows(pieces.joined(groups, is_too_long), 0, boundary)
            results.append(dataclasses.replace(heads, continuing=np.ones(len(heads), np.bool_)))
            tails = _pieces_of(groups, is_too_long, len(bottoms)) & (bottoms >= boundary)
            both = concatenated([rest.found, cut_to_rows(pieces.found[tails], boundary, height)])
            tiles = np.concatenate([rest.tile, pieces.tile[tails]])
            rest = Pieces(both[np.argsort(tiles, kind="stable")], np.sort(tiles))

        found = concatenated(results)
        found = self.inspector.finished(frame, found[np.argsort(-found.confidence, kind="stable")], self._call)
        if self._settings.has_rules:
            found = counted(found, self._settings)
        part = StripPart(self._origin, height, found.bundle_id, frame, found, has_open_defects=bool(len(rest.found)))
        self._seen_to = self._origin + height
        self._keep_only(rest)
        return part

    def _with_new_tiles(self, frame: Frame, new_rows: list[Span]) -> Pieces:
        parts = [self._open._replace(found=moved(self._open.found, 0, 0, frame.size))] if self._open is not None else []
        if new_rows:
            looks = self._plan.looks(self._grid(new_rows))
            new = Pieces.of(inspect_tiles(self.inspector.bulk_network(), frame, looks, self._call))
            parts.append(new._replace(tile=new.tile + len(self._tile_rows) * len(self._columns)))
            self._tile_rows += new_rows
        return Pieces(concatenated([part.found for part in parts]), np.concatenate([part.tile for part in parts]))

    def _keep_only(self, rest: Pieces) -> None:
        """Forget the rows and the tiles that these pieces and the next tiles do not need."""
        columns, held = len(self._columns), self._chunks[0]
        passed = max(int(rest.tile.min(initial=len(self._tile_rows) * columns)) // columns - 1, 0)
        del self._tile_rows[:passed]
        top = int(rest.found.xyxy[:, 1].min(initial=self._next_top - self._origin))
        dropped = min(max(top - int(_SPARE_SHARE * self._height), 0), held.size[1])
        self._origin, self._chunks = self._origin + dropped, [held.crop(0, dropped, *held.size)]
        found = dataclasses.replace(rest.found, truncated=False)
        self._open = Pieces(moved(found, 0, -dropped, held.size), rest.tile - passed * columns)

    def _grid(self, rows: list[Span]) -> Grid:
        return Grid(self._columns, [(top - self._origin, bottom - self._origin) for top, bottom in rows])


def _any_member(groups: Groups, of_piece: Mask) -> Mask:
    flags = of_piece.tolist()
    return np.array([any(flags[piece] for piece in members.tolist()) for members in groups.members], np.bool_)


def _pieces_of(groups: Groups, wanted: Mask, count: int) -> Mask:
    picked = np.zeros(count, np.bool_)
    for index in np.flatnonzero(wanted):
        picked[groups.members[index]] = True
    return picked
