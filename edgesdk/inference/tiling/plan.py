"""Where a bundle's tiles lie, and how each reaches the network."""

from edgesdk.bundle.manifest import Geometry
from edgesdk.bundle.settings import Settings
from edgesdk.inference.letterbox import Placement, fit
from edgesdk.inference.tiling.grid import Grid
from edgesdk.inference.tiling.seams import EDGE_MARGIN
from edgesdk.system.arrays import Size, Window

Look = tuple[Window, Placement]
"""One pass of the network."""


class TilePlan:
    def __init__(self, settings: Settings, geometry: Geometry, aspect: float = 1) -> None:
        """`aspect` is the scale along y over `tile_scale`."""
        self.settings, self._canvas, self._resize, self._aspect = settings, geometry.size, geometry.resize, aspect
        sides = geometry.width / settings.tile_scale, geometry.height / (settings.tile_scale * aspect)
        self.tile = max(int(sides[0] + 1e-6), 1), max(int(sides[1] + 1e-6), 1)
        self.margin = EDGE_MARGIN / settings.tile_scale

    def covering(self, frame: Size) -> tuple[Grid, list[Look]]:
        """The grid, and each pass: the tiles, and then the whole frame if that was asked for."""
        grid = Grid.covering(frame, self.tile, self.settings.tile_overlap)
        looks = self.looks(grid)
        if self.settings.tile_whole and len(looks) > 1:
            looks.append(((0, 0, *frame), fit(frame, self._canvas, self._resize)))
        return grid, looks

    def looks(self, grid: Grid) -> list[Look]:
        return [(window, self._placement((window[2] - window[0], window[3] - window[1]))) for window in grid.windows]

    def _placement(self, size: Size) -> Placement:
        # A tile that does not fill the canvas keeps its scale, and is padded even for a model that stretches.
        resize = "letterbox" if self._resize == "stretch" and size != self.tile else self._resize
        return Placement(size, self._canvas, self.settings.tile_scale, resize, self._aspect)
