"""Image files: finding, reading and writing them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgesdk.errors import FrameError
from edgesdk.limits import MAX_FRAME_PIXELS, MAX_FRAME_SIDE
from edgesdk.system.files import visible_files, write_atomically

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
FRAME_LIMIT = f"the limit of {MAX_FRAME_PIXELS:,} pixels and {MAX_FRAME_SIDE:,} a side"


def list_images(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder, IMAGE_SUFFIXES) if not path.is_dir()]


def read_image(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Decode a file to an upright grey or BGR array, at the file's own depth."""
    import cv2  # costs start-up time and memory that callers with arrays never need

    try:
        content = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise FrameError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    image = None
    try:
        if content and not _is_unfinished_jpeg(content):
            image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise FrameError(f"{path} claims a size beyond {FRAME_LIMIT}. Split it into smaller frames.") from error
        raise FrameError(f"Cannot decode {path}: {error.err}.") from error
    if image is None:
        raise FrameError(f"Cannot decode {path}: the file is empty, truncated or not an image.")
    return image


def _is_unfinished_jpeg(content: bytes) -> bool:
    """libjpeg fills in what is missing, and that would pass for a clean surface."""
    if not content.startswith(b"\xff\xd8"):
        return False
    position = 2
    # Step over the header's segments, since a thumbnail in one has an end marker of its own.
    while content[position : position + 1] == b"\xff" and content[position + 1 : position + 2] not in b"\xda\xff":
        position += 2 + int.from_bytes(content[position + 2 : position + 4], "big")
    return content.find(b"\xff\xd9", position) < 0


def write_image(path: Path, image: NDArray[Any]) -> None:
    """Encode a grey or BGR array in the format that the suffix names."""
    import cv2

    encoded, data = cv2.imencode(path.suffix, image)
    if not encoded:
        raise FrameError(f"Cannot encode a picture of shape {image.shape} as {path.suffix}.")
    write_atomically(path, data.tobytes())
