"""Where outputs go, so that none overwrites an input, another output or an earlier result."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from edgesdk.bundle.archive import MODEL_SUFFIXES, is_bundle
from edgesdk.errors import OptionError
from edgesdk.streams.addresses import Address
from edgesdk.streams.results import Source, StreamResult
from edgesdk.streams.stream import resolve_source
from edgesdk.system.files import has_content

Input = Path | Address
"""An image file, or something with many frames."""
Place = str | os.PathLike[str]

_NUMBERED = "[0-9]" * 6 + "*"
_WRITABLE = (".bmp", ".dib", ".jpe", ".jpeg", ".jpg", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp")


class Entry(NamedTuple):
    """A result on its way to the writers."""

    source: Input
    result: StreamResult
    bundle_id: str

    @property
    def number(self) -> int | None:
        """The frame's place in its video, camera or file of several pages."""
        return self.result.page if isinstance(self.source, Path) else self.result.index


Writer = Callable[[Entry], None]


class Places(NamedTuple):
    """The outputs of one kind."""

    files: dict[Input, Path]
    folders: dict[Input, Path]
    """For an input with several frames."""
    suffix: str

    def of(self, entry: Entry) -> Path:
        source, number = entry.source, entry.number
        return self.files[source] if number is None else self.folders[source] / f"{number:06d}{self.suffix}"


class Destinations:
    def __init__(self, source: Source | Sequence[Input], overwrite: bool, keep: Sequence[Path]) -> None:
        self._files = {each: _file_of(each) for each in _inputs_of(source)}
        self._keep, self._overwrite = keep, overwrite
        self._taken: set[str] = set()
        self._earlier: list[Path] = []

    def input_of(self, result: StreamResult) -> Input:
        """For one source, as `stream` takes it. Only videos and cameras have a frame rate."""
        first = next(iter(self._files))
        origin = first if isinstance(first, Address) else Path(result.source)
        if origin not in self._files or (result.fps and isinstance(origin, Path)):
            raise OptionError(f"Give the writer the same source as stream. It does not know {result.source!r}.")
        return origin

    def file(self, place: Place) -> Path:
        """A file that the user named."""
        if not self._claim(path := Path(place)):
            raise OptionError(f"Two outputs would be written to {path}. Give each its own file.")
        if has_content(path) and (path.suffix.lower() in MODEL_SUFFIXES or is_bundle(path)):
            raise OptionError(f"That would overwrite the model {path}. Choose another place for the output.")
        return path

    def labels(self, folder: Place) -> Places:
        def rename(source: Input, name: Path) -> Path:
            return name.with_suffix(".txt") if isinstance(source, Path) else Path(f"{name}-frames")

        return self._in_folder(Path(folder), rename, ".txt")

    def pictures(self, folder: Place) -> Places:
        def rename(source: Input, name: Path) -> Path:
            if not isinstance(source, Path):
                return name.with_suffix(".mp4")
            return name if name.suffix.lower() in _WRITABLE else Path(f"{name}.png")

        return self._in_folder(Path(folder), rename, ".png")

    def crops(self, folder: Place) -> Places:
        return self._in_folder(Path(folder), lambda _, name: Path(f"{name}-defects"), ".png", of_defects=True)

    def _in_folder(
        self, folder: Path, rename: Callable[[Input, Path], Path], suffix: str, of_defects: bool = False
    ) -> Places:
        """`rename` turns a name of `names` into that of its output. `suffix` is that of a numbered frame's file.

        With `of_defects`, that output is a folder of numbered files.
        """
        places, is_used = Places({}, {}, suffix), folder.exists()
        for each, name in self.names.items():
            path = wanted = folder / rename(each, name)
            copies = itertools.count(2)
            while not self._claim(path):  # a.jpg and a.png both want a.txt
                path = wanted.with_stem(f"{wanted.stem}-{next(copies)}")
            places.files[each], places.folders[each] = path, path if of_defects else folder / f"{name}-frames"
            if is_used and places.folders[each].is_dir():
                self._earlier += places.folders[each].glob(_NUMBERED + suffix)
        return places

    def numbered_in(self, folder: Place, suffix: str) -> Path:
        """A folder that gets numbered files for the whole run."""
        for file in Path(folder).glob(_NUMBERED + suffix):
            self._claim(file)
        return Path(folder)

    def clear(self) -> None:
        """Delete the earlier results in these places, which would pass for this run's, if the user asked for that."""
        earlier = next(filter(has_content, self._earlier), None)
        if earlier and not self._overwrite:
            raise OptionError(f"{earlier} exists. Choose another place for the output, or pass --overwrite.")
        missing = (file for file in self._files.values() if file and not os.path.lexists(file))
        if earlier and (file := next(missing, None)):
            raise OptionError(f"There is no file or folder {file}. The earlier results were kept.")
        for path in self._earlier:
            if path.is_symlink():  # such as /dev/stdout, sent to a file
                path.write_bytes(b"")
            else:
                path.unlink(missing_ok=True)

    @functools.cached_property
    def names(self) -> dict[Input, Path]:
        """Each file's own name, with as much of its path as keeps the names apart. Cameras are numbered."""
        absolute = {each: Path(os.path.normpath(file.absolute())) for each, file in self._files.items() if file}
        levels = zip(*(file.parent.parts for file in absolute.values()), strict=False)
        common = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
        names = {each: Path(*(part.strip(":\\/") for part in file.parts[common:])) for each, file in absolute.items()}
        cameras = (each for each in self._files if each not in names)
        return names | {each: Path(f"stream-{number}") for number, each in enumerate(cameras, 1)}

    @functools.cached_property
    def _inputs(self) -> set[str]:
        return {os.path.normcase(file.resolve()) for file in (*self._keep, *self._files.values()) if file}

    def _claim(self, path: Path) -> bool:
        resolved = os.path.normcase(path.resolve())
        if resolved in self._inputs:
            raise OptionError(f"That would overwrite the input {path}. Choose another place for the output.")
        # Folded on every system, since the folder may be on a memory stick or a Windows share.
        is_free = resolved.casefold() not in self._taken
        self._taken.add(resolved.casefold())
        if is_free and path.is_file():
            self._earlier.append(path)
        return is_free


def _inputs_of(source: Source | Sequence[Input]) -> list[Input]:
    """An iterable whose files cannot be known beforehand is like a camera with no name."""
    origin = source if isinstance(source, list | tuple) else resolve_source(cast(Source, source), None)[0]
    if isinstance(origin, Address):
        return [origin]
    if isinstance(origin, Sequence) and origin and all(isinstance(each, str | Path | Address) for each in origin):
        return [each if isinstance(each, Address) else Path(str(each)) for each in origin]
    return [Address("pipeline", "")]


def _file_of(source: Input) -> Path | None:
    if isinstance(source, Path):
        return source
    return Path(str(source.target)) if source.kind == "video" else None
