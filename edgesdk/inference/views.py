"""Whether a frame can be judged, and how the network then sees it. Frames, tiles and strips all pass through here."""

from typing import NamedTuple

from msgspec.structs import replace

from edgesdk import _imaging
from edgesdk.bundle.manifest import Manifest
from edgesdk.bundle.settings import Settings
from edgesdk.errors import FrameError
from edgesdk.images.exposure import check_picture, packed_limits
from edgesdk.images.frame import Frame
from edgesdk.inference.counting import for_strips, packed_zones
from edgesdk.inference.letterbox import Placement
from edgesdk.inference.scale import packed_framing, seen_like
from edgesdk.inference.tiling.plan import TilePlan
from edgesdk.system.arrays import Size, Window


class View(NamedTuple):
    """How frames of one size are inspected."""

    region: Window
    scale: float
    """The one at which the picture is checked."""
    placement: Placement | None = None
    """The one pass of the network over the region. Tiles have a plan of their own."""


class Views:
    def __init__(self, manifest: Manifest, settings: Settings | None = None, check_exposure: bool = True) -> None:
        """By default the settings are the stored ones."""
        self.manifest, self.settings, self.checks_exposure = manifest, settings or manifest.settings, check_exposure
        self.tiles = TilePlan(self.settings, manifest.geometry) if self.settings.tile else self._tiles_as_converted()
        """A strip is tiled even if frames are not."""
        self.framing, self.limits = packed_framing(manifest, self.settings.roi), packed_limits(manifest.exposure)
        self._known: dict[tuple[Size, bool], View] = {}

    def admit(self, frame: Frame, is_chunk: bool = False) -> tuple[Frame, View]:
        """The region to inspect, and how. Raises if the model cannot judge it."""
        view = self.of(frame.size, is_chunk)
        region = frame.crop(*view.region) if self.settings.roi else frame
        if is_chunk:  # its tiles come later, when it is too late to leave it out
            region.check_depth()
        if self.checks_exposure:
            check_picture(region, view.scale, self.limits)
        return region, view

    def of(self, size: Size, is_chunk: bool = False) -> View:
        if (view := self._known.get((size, is_chunk))) is None:
            if len(self._known) > 64:
                self._known = {}
            view = self._known[size, is_chunk] = self._of_chunk(size) if is_chunk else self._of_frame(size)
        return view

    @property
    def checks(self) -> set[str]:
        """The faults that it can tell, beyond those that every bundle can."""
        known = self.manifest.exposure
        able = {"a wrong exposure": known, "a lost focus": known and known.detail}
        return {fault for fault, basis in able.items() if basis and self.checks_exposure}

    def _of_frame(self, size: Size) -> View:
        is_tiled = self.settings.tile
        region, scale, placement = _imaging.view_frame(self.framing, packed_zones(self.settings), size, is_tiled)
        return View(region, self._scale_of_tiles()) if is_tiled else View(region, scale, Placement(*placement))

    def _of_chunk(self, size: Size) -> View:
        roi = self.settings.roi
        left, _, right, _ = roi or (0, 0, *size)
        if right > size[0]:
            raise FrameError(f"roi={roi} reaches beyond this strip of {size[0]} columns. Correct it (--roi).")
        _imaging.check_zones_meet(packed_zones(for_strips(self.settings)), (left, 0, right, size[1]))
        return View((left, 0, right, size[1]), self._scale_of_tiles())

    def _scale_of_tiles(self) -> float:
        """A good frame looks softer from nearer, so it is never checked at a larger scale than the known ones."""
        known, scale = self.manifest.exposure, self.tiles.settings.tile_scale
        return min(scale, known.detail.scale) if known and known.detail else scale

    def _tiles_as_converted(self) -> TilePlan:
        """For a strip with no tiles of its own: at the scale at which `predict` sees the bundle's frames."""
        manifest, roi = self.manifest, self.settings.roi
        if manifest.frame_sizes is None:
            return TilePlan(self.settings, manifest.geometry)
        like = manifest.frame_sizes[1]
        across, down = manifest.geometry.scales_for(seen_like(like, size_of(roi), manifest.data_sizes) if roi else like)
        return TilePlan(replace(self.settings, tile_scale=across), manifest.geometry, down / across)

    def passes(self, frame: Frame) -> list[tuple[Frame, Placement]]:
        """What the network sees of a frame, in each of its passes. The picture is not checked."""
        view = self.of(frame.size)
        region = frame.crop(*view.region)
        if view.placement:
            return [(region, view.placement)]
        return [(region.crop(*window), placement) for window, placement in self.tiles.covering(region.size)[1]]

    @property
    def usual_size(self) -> Size:
        """That of a frame which the bundle takes."""
        manifest, (_, _, right, bottom) = self.manifest, self.settings.roi or (0, 0, 0, 0)
        width, height = (manifest.camera_sizes or manifest.frame_sizes or (manifest.geometry.size,))[-1]
        return max(width, right), max(height, bottom)


def size_of(window: Window) -> Size:
    return window[2] - window[0], window[3] - window[1]
