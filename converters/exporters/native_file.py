"""The frame around the sections that the C library reads. `csrc/library/file.h` describes it."""

import struct
from collections.abc import Iterable, Mapping

import numpy as np

from edgesdk._version import __version__

_MAGIC, _FORMAT = b"EDGESDK\n", 1
_START = struct.Struct("<8s20sI2Q")
_NAMES = struct.Struct("<" + "16s" * 9)
_SECTION = struct.Struct("<2Q")
_PIECE = 1 << 20


def native_file(architecture: str, sections: Mapping[str, Iterable[bytes]]) -> bytes:
    """From the sections of each instruction set, which has as many as the others. Equal ones are stored once."""
    parts = [_NAMES.pack(*(name.encode() for name in [architecture, *sections, *[""] * 8][:9]))]
    for variants in zip(*sections.values(), strict=True):
        for content in dict.fromkeys(variants):
            users = sum(1 << place for place, variant in enumerate(variants) if variant == content)
            padding = bytes(-len(content) % 4)
            parts += _SECTION.pack(len(content) + len(padding), users), content, padding
    body = b"".join(parts)
    return _START.pack(_MAGIC, __version__.encode(), _FORMAT, *checksum(body)) + body


def checksum(body: bytes) -> tuple[int, int]:
    """Fletcher's, on words. Unlike a hash, it takes the library less time than reading the file does."""
    words, total, running = np.frombuffer(body, "<u4"), 0, 0
    for start in range(0, len(words), _PIECE):
        sums = words[start : start + _PIECE].cumsum(dtype=np.uint64)
        running, total = running + len(sums) * total + int(sums.sum()), total + int(sums[-1])
    return total % 2**64, running % 2**64
