"""The user's frames, as conversion uses them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from edgesdk.datasets import LabelledSet, list_frames
from edgesdk.datasets.discovery import load_if_labelled
from edgesdk.images.exposure import Exposure, measure_exposure
from edgesdk.images.frame import Frame, as_frame
from edgesdk.system.arrays import Size

Item = TypeVar("Item")
_SURVEYED_FRAMES = 256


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


def survey(files: Sequence[Path], bit_depth: int | None) -> tuple[list[Size], Exposure | None]:
    """The sizes of the frames, and their range of exposure."""
    sizes: list[Size] = []

    def frames() -> Iterator[Frame]:
        for file in spread(files, _SURVEYED_FRAMES):
            frame = as_frame(file, bit_depth=bit_depth)
            sizes.append(frame.size)
            yield frame

    exposure = measure_exposure(frames())
    return sizes, exposure


def common_shape(sizes: Sequence[Size]) -> Size | None:
    """The first size, if all have its shape."""
    is_one_shape = sizes and all(width * sizes[0][1] == height * sizes[0][0] for width, height in sizes)
    return sizes[0] if is_one_shape else None
