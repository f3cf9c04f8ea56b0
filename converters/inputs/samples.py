"""The user's frames, as conversion uses them."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import SizeRange
from edgesdk.datasets import LabelledSet, list_frames
from edgesdk.datasets.discovery import load_if_labelled
from edgesdk.errors import FrameError
from edgesdk.images.exposure import measure, measure_exposure
from edgesdk.images.frame import Frame, as_frame
from edgesdk.inference.views import Views
from edgesdk.system.arrays import Size, Window

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
_SURVEYED_FRAMES = 256
# The most by which the width over the height may vary.
_ONE_SHAPE = 1.2


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` items, evenly spaced. Sets are often sorted by class, so the first few would not do."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


class GivenData(NamedTuple):
    path: Path
    files: list[Path]
    labelled: LabelledSet | None
    """The same files with their labels, if they have boxes."""


def read_data(path: Path) -> GivenData:
    labelled = load_if_labelled(path)
    files = [sample.image for sample in labelled.samples] if labelled else list_frames(path)
    return GivenData(path, files, labelled if labelled and labelled.has_boxes else None)


class FrameSizes(NamedTuple):
    """What a conversion knows of the size of the station's frames."""

    data: list[Size]
    """Of --data, by their long side."""
    camera: Size | None

    @classmethod
    def of(cls, files: Sequence[Path], bit_depth: int | None, camera: Size | None) -> "FrameSizes":
        sizes = (as_frame(file, bit_depth=bit_depth).size for file in spread(files, _SURVEYED_FRAMES))
        return cls(sorted(sizes, key=max), camera)

    @property
    def of_one_camera(self) -> list[Size]:
        """Empty if the frames have many shapes."""
        if self.camera:
            return [self.camera]
        shapes = [width / height for width, height in self.data]
        return self.data if shapes and max(shapes) <= _ONE_SHAPE * min(shapes) else []

    def are_crops_of(self, roi: Window | None) -> bool:
        """Whether the frames of --data are too small for the region, so that they can only be pictures of it."""
        return roi is not None and any(width < roi[2] or height < roi[3] for width, height in self.data)

    def stored_in(self, bundle: Bundle) -> Bundle:
        every = sorted([*self.data, *self.of_one_camera], key=max)
        return bundle.with_manifest(
            data_sizes=size_range(self.data), frame_sizes=size_range(every), camera_sizes=size_range(self.of_one_camera)
        )


def size_range(sizes: Sequence[Size]) -> SizeRange | None:
    return (sizes[0], sizes[-1]) if sizes else None


def knowing(bundle: Bundle, files: Sequence[Path], notes: list[str]) -> Bundle:
    """A bundle that has been converted, with these frames among those that its checks take for normal."""
    manifest = bundle.manifest
    if manifest.data_sizes is None:
        camera = manifest.camera_sizes and manifest.camera_sizes[1]
        bundle = FrameSizes.of(files, manifest.settings.bit_depth, camera).stored_in(bundle)
    return with_exposure(bundle, files, notes)


def with_exposure(bundle: Bundle, files: Sequence[Path], notes: list[str]) -> Bundle:
    """The bundle, knowing also what the region that it inspects looks like in these frames."""
    manifest, blank = bundle.with_manifest(exposure=None).manifest, []
    views = Views(manifest, check_exposure=False)

    def pictures() -> Iterator[tuple[Frame, float]]:
        for file in spread(files, _SURVEYED_FRAMES):
            try:
                region, view = views.admit(as_frame(file, bit_depth=manifest.settings.bit_depth))
            except FrameError as error:
                raise FrameError(str(error) if str(file) in str(error) else f"{file}: {error}") from None
            figures = measure(region, view.scale)
            if not (figures.is_lit and figures.varies):
                blank.append(file.name)
            yield region, view.scale

    exposure, earlier = measure_exposure(pictures()), bundle.manifest.exposure
    if blank:
        notes.append(
            f"{len(blank)} of your frames are blank, such as {blank[0]}. The bundle will take such frames for normal. "
            "If they show a fault, remove them from --data and run this again."
        )
        logger.warning("%s", notes[-1])
    return bundle.with_manifest(exposure=earlier.including(exposure) if earlier and exposure else exposure)
