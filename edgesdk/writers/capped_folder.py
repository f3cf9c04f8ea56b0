"""A folder of numbered records, which stays under a size by removing the oldest.

A record is a few files with one stem. The stem holds a checksum of each file and its place, so that even after a
restart, a file is removed only if it is just as it was written. One that was changed, labelled or copied stays.
"""

import contextlib
import errno
import math
import re
import time
import zlib
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from edgesdk.system.files import write_atomically

OWN_STEM = b"<stem>"
"""In the last place where a JSON file has this, it stands for the record's stem."""
_STEM = re.compile(r"(?P<number>[0-9]{9,})-[0-9]{8}-[0-9]{6}(?P<checksums>(-[0-9a-f]{8})+)")
_SUFFIXES = (".json", ".txt", ".png", ".bin")
_BLOCK = 4096


class CappedFolder:
    def __init__(self, folder: Path, most_bytes: int) -> None:
        """Records lie two folders down."""
        self._folder, self._most_bytes = folder, most_bytes
        found: dict[tuple[int, str], int] = {}
        for file in folder.glob("*/*/*"):
            if (stem := _STEM.fullmatch(file.stem)) and file.suffix in _SUFFIXES:
                with contextlib.suppress(FileNotFoundError):
                    key = int(stem["number"]), str(file.relative_to(folder).with_suffix(""))
                    found[key] = found.get(key, 0) + _on_disk(file.lstat().st_size)
        self._records = deque((place, size) for (_, place), size in sorted(found.items()))
        self._used, self._number = sum(found.values()), max(found, default=(0,))[0]

    def write(self, subfolder: Path, seconds: float, files: Mapping[str, bytes]) -> None:
        """`files` are by suffix, and are written in that order. If one cannot be, none stays."""
        self._number += 1
        start = f"{self._number:09d}-{time.strftime('%Y%m%d-%H%M%S', time.localtime(seconds))}"
        stem = "-".join([start, *(_checksum(subfolder, content) for content in files.values())])
        contents = {suffix: _swapped(content, suffix, OWN_STEM, stem.encode()) for suffix, content in files.items()}
        if (size := sum(_on_disk(len(content)) for content in contents.values())) > self._most_bytes:
            raise OSError(errno.EFBIG, f"One frame takes {size / 1e6:.2f} MB, which is beyond the limit (--keep-mb)")
        while self._used + size > self._most_bytes:
            self._records.rotate(-1)  # first, so that a file that cannot be removed does not stop all others
            _remove_if_untouched(self._folder / self._records[-1][0])
            self._used -= self._records.pop()[1]
        place = self._folder / subfolder / stem
        with contextlib.ExitStack() as unless_whole:
            for suffix, content in contents.items():
                write_atomically(place.with_suffix(suffix), content)
                unless_whole.callback(place.with_suffix(suffix).unlink)
            unless_whole.pop_all()
        self._records.append((str(subfolder / stem), size))
        self._used += size


def _remove_if_untouched(place: Path) -> None:
    files = [file for file in map(place.with_suffix, reversed(_SUFFIXES)) if file.exists()]
    if all(_is_as_written(file) for file in files):
        for file in files:
            file.unlink()


def _is_as_written(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    content = _swapped(file.read_bytes(), file.suffix, file.stem.encode(), OWN_STEM)
    return _checksum(file.parent, content) in file.stem.split("-")[3:]


def _swapped(content: bytes, suffix: str, old: bytes, new: bytes) -> bytes:
    return new.join(content.rsplit(old, 1)) if suffix == ".json" else content


def _checksum(folder: Path, content: bytes) -> str:
    return f"{zlib.crc32(content, zlib.crc32(ascii(folder.parts[-2:]).encode())):08x}"


def _on_disk(size: int) -> int:
    return math.ceil(size / _BLOCK) * _BLOCK
