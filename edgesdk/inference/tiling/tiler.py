"""Running the network over a frame's tiles."""

import dataclasses
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from edgesdk.bundle.manifest import Geometry
from edgesdk.detections import Detections, moved
from edgesdk.errors import OptionError
from edgesdk.heads.rules import Rules
from edgesdk.images.frame import Frame
from edgesdk.inference.letterbox import Placement, fit
from edgesdk.inference.network import Network
from edgesdk.inference.tiling.grid import Grid
from edgesdk.inference.tiling.pieces import Pieces, with_large
from edgesdk.inference.tiling.seams import EDGE_MARGIN
from edgesdk.options import checked
from edgesdk.system.arrays import Floats, Size, Window
from edgesdk.system.concurrency import ordered_map
from edgesdk.system.stopwatch import Stopwatch

Overlap = Annotated[float, Meta(ge=0, le=0.75)]
Scale = Annotated[float, Meta(ge=0.01, le=16)]


class Tiling(NamedTuple):
    overlap: float = 0.2
    """The least share of a tile's side that its neighbour sees too."""
    scale: float = 1.0
    """Pixels of the network's input for each pixel of the frame."""
    whole: bool = False
    """Also look at the whole frame, shrunk, for large defects."""
    max_det: int | None = None
    """The caller's limit for a frame. The bundle's own limit is for one input of the network, and so for a tile."""

    @classmethod
    def of(
        cls, tile: bool, overlap: float | None, scale: float | None, whole: bool, max_det: int | None
    ) -> "Tiling | None":
        """From the options of `Detector`."""
        if not checked("tile", tile, bool):
            if overlap is not None or scale is not None or whole:
                raise OptionError("tile_overlap, tile_scale and tile_whole work only with tile=True (--tile).")
            return None
        return cls(
            cls().overlap if overlap is None else checked("tile_overlap", overlap, Overlap),
            cls().scale if scale is None else checked("tile_scale", scale, Scale),
            checked("tile_whole", whole, bool),
            max_det,
        )


class Tiler:
    def __init__(self, tiling: Tiling, network: Network, geometry: Geometry) -> None:
        self._tiling, self._network = tiling, network
        network.graphs(bulk=True)  # now, so that the first frame does not wait for a compilation
        self._canvas, self._resize = geometry.size, geometry.resize
        self._tile = (max(int(geometry.width / tiling.scale), 1), max(int(geometry.height / tiling.scale), 1))

    def find(self, frame: Frame, rules: Rules, thresholds: Floats, stopwatch: Stopwatch) -> Detections:
        """A tile that fails raises."""
        tiling, (grid, looks) = self._tiling, self.plan(frame.size)
        found, tiles = self.inspect(frame, looks, rules, thresholds, stopwatch), len(grid.rows) * len(grid.columns)
        pieces = Pieces.of(found[:tiles])
        groups = pieces.grouped(grid, EDGE_MARGIN / tiling.scale, rules.agnostic)
        joined = pieces.joined(groups, ~groups.is_sliver)
        for overall in found[tiles:]:
            # Whatever fits into the overlap, some tile has seen whole and in more detail.
            joined = with_large(joined, overall, [side * tiling.overlap for side in self._tile], rules.agnostic)
        kept = joined[np.argsort(-joined.confidence, kind="stable")[: tiling.max_det]]
        return dataclasses.replace(kept, truncated=kept.truncated or len(kept) < len(joined))

    def inspect(
        self,
        frame: Frame,
        looks: list[tuple[Window, Placement]],
        rules: Rules,
        thresholds: Floats,
        stopwatch: Stopwatch,
    ) -> tuple[Detections, ...]:
        """What each pass finds, in pixels of the frame."""
        graphs, rules = self._network.graphs(bulk=True), msgspec.structs.replace(rules, box_mapping="exact")

        def inspect_one(look: tuple[Window, Placement]) -> tuple[Detections, Stopwatch]:
            (window, placement), own = look, Stopwatch()
            found = graphs.find(frame.crop(*window), placement, rules, thresholds, own)
            if len(found):  # a box may lie wholly in the padding
                is_on_tile = (np.minimum(found.xyxy[:, 2:], found.frame_size) > np.maximum(found.xyxy[:, :2], 0)).all(
                    axis=1
                )
                found = found if is_on_tile.all() else found[is_on_tile]
            found = moved(found, *window[:2], frame.size)
            own.lap("postprocess")
            return found, own

        results, stopwatches = zip(*ordered_map(inspect_one, looks, self._network.workers), strict=True)
        _share_out(stopwatch, stopwatches)
        return results

    def plan(self, frame: Size) -> tuple[Grid, list[tuple[Window, Placement]]]:
        """The grid, and each pass of the network: the tiles, and then the whole frame if that was asked for."""
        grid = Grid.covering(frame, self._tile, self._tiling.overlap)
        looks = [(window, self._placement(window)) for window in grid.windows]
        if self._tiling.whole and len(looks) > 1:
            looks.append(((0, 0, *frame), fit(frame, self._canvas, self._resize)))
        return grid, looks

    def _placement(self, window: Window) -> Placement:
        size: Size = (window[2] - window[0], window[3] - window[1])
        # A tile that does not fill the canvas keeps its scale, and is padded even for a model that stretches.
        resize = "letterbox" if self._resize == "stretch" and size != self._tile else self._resize
        return Placement(size, self._canvas, self._tiling.scale, resize)


def _share_out(stopwatch: Stopwatch, concurrent: tuple[Stopwatch, ...]) -> None:
    """Book the time since the last lap in the proportions that the tiles spent, so that the stages still add up."""
    before = stopwatch.seconds["inference"]
    stopwatch.lap("inference")
    elapsed, stopwatch.seconds["inference"] = stopwatch.seconds["inference"] - before, before
    spent = {stage: sum(each.seconds[stage] for each in concurrent) for stage in stopwatch.seconds}
    for stage, seconds in spent.items():
        stopwatch.seconds[stage] += elapsed * seconds / sum(spent.values())
