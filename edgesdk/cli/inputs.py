"""The image files, videos and cameras that a command's arguments name."""

import os
from collections.abc import Sequence
from pathlib import Path

from edgesdk.errors import DatasetError
from edgesdk.images import IMAGE_SUFFIXES
from edgesdk.images.files import Listing, scan_folder
from edgesdk.streams.addresses import address_of
from edgesdk.writers.destinations import Input


def image_files(inputs: Sequence[Path]) -> list[Path]:
    return [file for path in inputs for file in _listing(path).images]


def named_inputs(arguments: Sequence[str]) -> tuple[list[Input], int]:
    """The inputs, and how many other files their folders hold."""
    inputs: list[Input] = []
    ignored = 0
    for argument in arguments:
        if address := address_of(argument):
            inputs.append(address)
        else:
            images, others = _listing(Path(argument))
            inputs += images
            ignored += len(others)
    return inputs, ignored


def _listing(path: Path) -> Listing:
    listing = scan_folder(path) if os.path.isdir(path) else Listing([path], [])  # noqa: PTH112, Path.is_dir may raise
    if not listing.images:
        raise DatasetError(f"{path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return listing
