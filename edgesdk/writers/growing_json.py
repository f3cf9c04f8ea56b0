"""A JSON file that is whole at every moment, so that a kill loses nothing."""

import contextlib
import io
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from edgesdk.system.files import replacing

_FIRST_ROOM = 1 << 12
_CHUNK = 1 << 20


class GrowingJson:
    """An object of lists. Each list ends in spaces, which new entries replace. Memory does not grow with the file."""

    def __init__(self, path: Path, keys: Sequence[str]) -> None:
        self._path = path
        self._file: IO[bytes] = io.BytesIO()
        self._spans = dict.fromkeys(keys, (0, 0, 0))
        """For each list: where it starts, where its entries end, and where its spaces end."""
        self._rewrite(dict.fromkeys(keys, _FIRST_ROOM))

    def add(self, key: str, entries: Sequence[object]) -> None:
        start, used, end = self._spans[key]
        text = "".join(f",\n{json.dumps(entry)}" for entry in entries).encode()[start == used :]
        if used + len(text) > end:
            self._rewrite({key: used - start + len(text)})
            start, used, end = self._spans[key]
        self._file.seek(used)
        self._file.write(text)
        self._file.flush()
        self._spans[key] = start, used + len(text), end

    def close(self) -> None:
        with contextlib.suppress(OSError):  # the spaces do no harm
            self._rewrite(dict.fromkeys(self._spans, 0))
        self._file.close()

    def _rewrite(self, room: Mapping[str, int]) -> None:
        spans: dict[str, tuple[int, int, int]] = {}
        with replacing(self._path) as partial, partial.open("wb") as new:
            for key, (start, used, end) in self._spans.items():
                new.write((b",\n" if spans else b"{") + json.dumps(key).encode() + b": [")
                first, spaces = new.tell(), room.get(key, end - used)
                self._file.seek(start)
                new.writelines(self._file.read(size) for size in _chunks(used - start))
                new.writelines(b" " * size for size in _chunks(spaces))
                spans[key] = first, first + used - start, new.tell()
                new.write(b"]")
            new.write(b"}\n")
            new.flush()
            self._file.close()  # Windows cannot replace an open file
        self._file, self._spans = self._path.open("r+b"), spans


def _chunks(count: int) -> Iterator[int]:
    return (min(_CHUNK, count - done) for done in range(0, count, _CHUNK))


@contextlib.contextmanager
def growing_json(path: Path, keys: Sequence[str]) -> Iterator[GrowingJson]:
    if not path.exists() or path.is_file():
        with contextlib.closing(GrowingJson(path.resolve(), keys)) as document:
            yield document
        return
    # A pipe or a device takes the whole text once, at the end.
    with tempfile.TemporaryDirectory(prefix="edgesdk-") as folder, path.open("wb") as pipe:
        try:
            with growing_json(Path(folder, "whole.json"), keys) as document:
                yield document
        finally:
            with Path(folder, "whole.json").open("rb") as whole:
                shutil.copyfileobj(whole, pipe)
