"""Image files: finding, reading and writing them."""

import contextlib
import io
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from edgesdk.errors import DatasetError, FrameError
from edgesdk.system.arrays import Array
from edgesdk.system.files import is_hidden, walk, write_atomically

if TYPE_CHECKING:
    from edgesdk.images.decoding import Page

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset(
    {".apng", ".bmp", ".dib", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm"}
    | {".tif", ".tiff", ".webp"}
)
# What lies beside images in any data set. Another kind of file may be a frame that the user expects to be inspected.
_NEVER_FRAMES = frozenset({".cache", ".csv", ".db", ".ini", ".json", ".log", ".md", ".txt", ".xml", ".yaml", ".yml"})
_ONE_PAGE_ONLY = (b"\xff\xd8", b"BM")


class Listing(NamedTuple):
    images: list[Path]
    """With any subfolder that cannot be read and any link that leads nowhere, so that reading them reports them."""
    ignored: list[Path]


def scan_folder(folder: Path) -> Listing:
    """The files in a folder and below it, sorted."""
    listing = Listing([], [])
    for path in walk(folder):
        is_wanted = not is_hidden(path) and (path.suffix.lower() in IMAGE_SUFFIXES or not os.path.isfile(path))  # noqa: PTH113
        (listing.images if is_wanted else listing.ignored).append(path)
    unusual = [path for path in listing.ignored if not is_hidden(path) and path.suffix.lower() not in _NEVER_FRAMES]
    if unusual:
        logger.warning(
            "Ignoring %d files in %s that are not images, such as %s.", len(unusual), folder, unusual[0].name
        )
    return listing


def list_images(folder: Path) -> list[Path]:
    """The images in a folder and below it, sorted. Raises if a part of the folder cannot be read."""
    paths = [path for path in walk(folder) if not is_hidden(path)] if folder.is_dir() else []
    for path in paths:
        if path.suffix.lower() not in IMAGE_SUFFIXES and not os.path.isfile(path):  # noqa: PTH113
            raise DatasetError(f"Cannot read {path}. Check its permissions, and where it leads if it is a link.")
    return [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]


def read_image(path: str | os.PathLike[str]) -> Array:
    """Decode a file to an upright grey or BGR array, at the file's own depth."""
    with _opened(path) as pages:
        if len(pages) == 1:
            return pages[0]()
    raise FrameError(f"{path} holds {len(pages)} pages. Pass it to stream() or `edgesdk predict`, which inspect each.")


def decode_image(content: bytes, check_size: Callable[[int, int], None]) -> Array:
    """As `read_image`, for a file in memory. `check_size` may raise for its width and height, before it is decoded."""
    from edgesdk.images.decoding import pages_of

    with _reported("the image"):
        if len(pages := pages_of(io.BytesIO(content), check_size)) == 1:
            return pages[0]()
    raise FrameError(f"The image holds {len(pages)} pages. Send each on its own.")


def has_several_pages(path: str | os.PathLike[str]) -> bool:
    """False too for a file that cannot be read, which `read_image` then reports."""
    with contextlib.suppress(OSError, ValueError), Path(path).open("rb") as file:
        if file.read(2) not in _ONE_PAGE_ONLY:
            with _opened(path) as pages:
                return len(pages) > 1
    return False


def read_pages(path: str | os.PathLike[str]) -> Iterator[Array | FrameError]:
    """Each page of a TIFF, or frame of an animation, or why it cannot be decoded."""
    try:
        with _opened(path) as pages:
            for number, page in enumerate(pages):
                try:
                    with _reported(f"{path} page {number}"):
                        result: Array | FrameError = page()
                except FrameError as error:
                    result = error
                yield result
    except FrameError as error:
        yield error


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[list["Page"]]:
    from edgesdk.images.decoding import pages_of  # costs start-up time that callers with arrays never need

    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise FrameError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    with file, _reported(path):
        yield pages_of(file if file.seekable() else io.BytesIO(file.read()))


@contextlib.contextmanager
def _reported(what: object) -> Iterator[None]:
    try:
        yield
    except FrameError as error:
        raise type(error)(f"Cannot decode {what}: {str(error).rstrip('.')}.") from None
    except MemoryError:
        raise FrameError(f"Cannot decode {what}: there is not enough memory.") from None
    except Exception as error:  # each decoder has errors of its own
        reason = getattr(error, "err", error)
        raise FrameError(f"Cannot decode {what}: the file is truncated or damaged ({reason}).") from error


def write_image(path: Path, image: Array) -> None:
    """Encode a grey or BGR array in the format that the suffix names."""
    import cv2

    encoded, data = cv2.imencode(path.suffix, image)
    if not encoded:
        raise FrameError(f"Cannot encode a picture of shape {image.shape} as {path.suffix}.")
    write_atomically(path, data.tobytes())
