"""Decoding image files. Each format goes to a decoder that reports damage, and does not paint over it.

JPEG goes to simplejpeg, for which libjpeg's warnings are errors. Compressed 8-bit TIFF goes to Pillow, since OpenCV
goes on after a bad strip; so do animations. The rest goes to OpenCV, which keeps 16 bits of colour.
"""

import contextlib
import functools
import io
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import numpy as np
import simplejpeg
from PIL import (
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    ImageFile,
    ImageOps,
    Jpeg2KImagePlugin,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from edgesdk.errors import FrameError
from edgesdk.limits import check_frame_size
from edgesdk.system.arrays import Array

Page = Callable[[], Array]
"""Decodes one page to an upright grey or BGR array."""
_Tags = Mapping[int, Any]
_TAG = ExifTags.Base
# Not Image.open, whose limit on size is far under ours and can only be changed for the whole process.
_HEADERS: tuple[type[ImageFile.ImageFile], ...] = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    PpmImagePlugin.PpmImageFile,
    Jpeg2KImagePlugin.Jpeg2KImageFile,
    GifImagePlugin.GifImageFile,
)
_UNCOMPRESSED, _JPEG_COMPRESSED, _DEFLATED = 1, 7, (8, 32946)
_END_OF_JPEG = b"\xff\xd9"


def pages_of(file: IO[bytes], check_size: Callable[[int, int], None] = check_frame_size) -> list[Page]:
    """Reads only headers, and gives `check_size` each width and height. The file must stay open for the pages."""
    start, content = file.read(16), functools.cache(lambda: _whole(file))
    if start.startswith(tuple(TiffImagePlugin.PREFIXES)):
        # A thumbnail, or a reduced copy, is no page.
        every = list(enumerate(_tiff_tags(file, check_size)))
        pages = [(place, tags) for place, tags in every if not tags.get(_TAG.NewSubfileType, 0) & 1]
        return [functools.partial(_tiff_page, content, *page) for page in pages or [every[0]]]
    image = _header(file, (WebPImagePlugin.WebPImageFile,) if start[8:12] == b"WEBP" else _HEADERS)
    check_size(*image.size)
    if image.format == "JPEG":
        return [lambda: _jpeg(content(), image)]
    if (count := getattr(image, "n_frames", 1)) > 1 or image.format == "GIF":
        return [functools.partial(_animation_frame, image, number) for number in range(count)]
    return [lambda: _by_opencv(content())]


def pillow_pixels(image: Image.Image) -> Array:
    """Upright, and grey, RGB or RGBA."""
    if image.getexif().get(_TAG.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    # Converting the deep modes would clip them without a word.
    as_it_is = image.mode in ("L", "RGB", "RGBA", "F") or image.mode.startswith("I")
    return np.asarray(image if as_it_is else image.convert("L" if image.mode in ("1", "LA") else "RGB"))


def _whole(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()


def _header(file: IO[bytes], kinds: tuple[type[ImageFile.ImageFile], ...]) -> ImageFile.ImageFile:
    for kind in kinds:
        with contextlib.suppress(SyntaxError):
            file.seek(0)
            return kind(file)
    raise FrameError("the file is empty, truncated or not an image")


def _jpeg(content: bytes, header: ImageFile.ImageFile) -> Array:
    colours = "GRAY" if header.mode == "L" else "BGR"
    try:
        pixels: Array = simplejpeg.decode_jpeg(content, colours)
    except ValueError as error:
        # USB cameras pad their frames with zeros. If the picture is whole without those, nothing is missing.
        unpadded = content.rpartition(_END_OF_JPEG)[0].rstrip(b"\0")
        if "before marker 0xd9" not in str(error):
            raise
        if unpadded.endswith(b"\xff"):
            unpadded += b"\0"
        pixels = simplejpeg.decode_jpeg(unpadded + _END_OF_JPEG, colours)
    orientation = header.getexif().get(_TAG.Orientation, 1)
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    pixels = pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    return np.ascontiguousarray(pixels[..., 0] if colours == "GRAY" else pixels)


def _by_opencv(content: bytes, page: int | None = None) -> Array:
    import cv2

    data, flags = np.frombuffer(content, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    pages = cv2.imdecodemulti(data, flags, None, (page, page + 1))[1] if page else [cv2.imdecode(data, flags)]
    if not pages or pages[0] is None:
        raise FrameError("the file is truncated or damaged")
    return pages[0]


def _as_bgr(image: Image.Image) -> Array:
    pixels = pillow_pixels(image)
    if pixels.ndim == 2:
        return pixels.copy()
    import cv2

    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)


def _animation_frame(image: ImageFile.ImageFile, number: int) -> Array:
    image.seek(number)
    if any(";16" in str(tile[3]) for tile in image.tile) and not image.mode.startswith("I"):
        raise FrameError("an animation in 16-bit colour cannot be read at its depth; save its frames as TIFF or PNG")
    return _as_bgr(image)


def _tiff_tags(file: IO[bytes], check_size: Callable[[int, int], None]) -> Iterator[_Tags]:
    file.seek(0)
    start = file.read(16)
    header = start if b"+" in start[2:4] else start[:8]  # BigTIFF's is longer
    position, visited = TiffImagePlugin.ImageFileDirectory_v2(header).next, set()
    while position and position not in visited:
        visited.add(position)
        file.seek(position)
        tags = TiffImagePlugin.ImageFileDirectory_v2(header)
        tags.next = -1  # stays so if the directory is cut short
        tags.load(file)
        if tags.next < 0 or _TAG.ImageWidth not in tags or _TAG.ImageLength not in tags:
            raise FrameError("the file is truncated or damaged")
        check_size(tags[_TAG.ImageWidth], tags[_TAG.ImageLength])
        yield tags
        position = tags.next


class _TiffOfAnySize(TiffImagePlugin.TiffImageFile):
    """Pillow's limit on size is one for the whole process, and lower than ours. So it sets a page up at 1x2 pixels."""

    def _setup(self) -> None:
        sides: dict[int, int] = {tag: self.tag_v2[tag] for tag in (_TAG.ImageWidth, _TAG.ImageLength)}
        self.tag_v2.update(zip(sides, (1, 2), strict=True))
        super()._setup()
        self.tag_v2.update(sides)
        width, height = self._tile_size = sides[_TAG.ImageWidth], sides[_TAG.ImageLength]
        self._size = (width, height) if self.size == (1, 2) else (height, width)
        self.tile = [ImageFile._Tile(name, (0, 0, width, height), start, more) for name, _, start, more in self.tile]


def _tiff_page(read: Callable[[], bytes], place: int, tags: _Tags) -> Array:
    content, compression = read(), tags.get(_TAG.Compression, _UNCOMPRESSED)
    starts = tags.get(_TAG.StripOffsets) or tags.get(_TAG.TileOffsets, ())
    lengths = tags.get(_TAG.StripByteCounts) or tags.get(_TAG.TileByteCounts, ())
    for start, length in zip(starts, lengths, strict=False):
        if not start or start + length > len(content):
            raise FrameError("the file is truncated")
        if compression == _JPEG_COMPRESSED:  # libtiff only warns of damage in these
            tables = tags.get(_TAG.JPEGTables, content[start : start + 2] + _END_OF_JPEG)
            simplejpeg.decode_jpeg(tables[:-2] + content[start + 2 : start + length], min_height=1, min_width=1)
        elif compression in _DEFLATED:  # and it stops before their checksum
            _check_deflated(content[start : start + length])
    if compression == _UNCOMPRESSED or max(tags.get(_TAG.BitsPerSample, (1,))) > 8:
        return _by_opencv(content, place)
    image = _TiffOfAnySize(io.BytesIO(content))
    image.seek(place)
    # With its memory given, Pillow does not apply its own limit on size.
    image.im = Image.new(image.mode, (tags[_TAG.ImageWidth], tags[_TAG.ImageLength])).im
    image.load()
    return _as_bgr(image)


def _check_deflated(rest: bytes) -> None:
    inflater = zlib.decompressobj()
    while not inflater.eof:
        if not inflater.decompress(rest, 1 << 20) and not inflater.eof:
            raise FrameError("the file is truncated or damaged")
        rest = inflater.unconsumed_tail
