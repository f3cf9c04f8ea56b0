"""What the name of a folder says about the images in it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from edgesdk.datasets.sources import SPLIT_SPELLINGS

_SPLITS = {word: split for split, words in SPLIT_SPELLINGS.items() for word in words}
_SURE_MASK_WORDS = frozenset({"masks", "gt", "groundtruth", "truth"})
# Beside another word these may name a defect, as in `torn_label` and `solder_mask`.
_MASK_WORDS = _SURE_MASK_WORDS | frozenset(
    {"mask", "label", "labels", "lab", "annotation", "annotations", "annot", "ann"}
    | {"seg", "segmentation", "segmentations", "segmentationclass", "segmentationobject"}
)
_EMPTY_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpegimages", "frames", "data", "dir", "ground", "set", "parts", "samples"}
    | {"obj"}
)
_COMMON_WORDS = _MASK_WORDS | _EMPTY_WORDS | set(_SPLITS)
_GOOD = frozenset(
    {"good", "ok", "okay", "normal", "pass", "passed", "free", "defectfree", "nodefect", "nodefects", "nondefective"}
)
_BAD = frozenset(
    {"bad", "ng", "nok", "ko", "notok", "notgood", "nogood", "fail", "failed", "reject", "rejects", "rejected"}
    | {"def", "defect", "defects", "defective", "anomaly", "anomalies", "anomalous", "abnormal"}
)


class Place(NamedTuple):
    """Where an image lies in its set."""

    split: str | None
    kind: tuple[str, ...]
    """Its folders, without those that are named only for a split, for images or for masks."""
    mask_folder: str | None

    @property
    def is_good(self) -> bool:
        return any(map(means_good, self.kind))

    @property
    def says_bad(self) -> bool:
        return any(map(means_bad, self.kind))

    @property
    def class_name(self) -> str | None:
        """Of a bad part. `crack` is a class, and `bad` is none."""
        return None if not self.kind or means_bad(self.kind[-1]) else self.kind[-1]


def place_of(folder: Path, root: Path) -> Place:
    split, kind, mask_folder = None, [], None
    for name in folder.relative_to(root).parts if folder.is_relative_to(root) else ():
        words = [part for word in _words(name) for part in _unglued(word)]
        if words and _COMMON_WORDS.issuperset(words):
            split = next((_SPLITS[word] for word in words if word in _SPLITS), split)
            if not _MASK_WORDS.isdisjoint(words):
                mask_folder = name
        elif not _SURE_MASK_WORDS.isdisjoint(words):
            mask_folder = name
        else:
            kind.append(name)
    return Place(split, tuple(kind), mask_folder)


def places_of(folders: Iterable[Path], root: Path) -> dict[Path, Place]:
    """Without the words that all kinds share, if one is then good: `MT_Free` and `MT_Crack` are `Free` and `Crack`."""
    places = {folder: place_of(folder, root) for folder in folders}
    names = {place.kind[-1]: re.split("[-_ ]", place.kind[-1]) for place in places.values() if place.kind}
    if len(names) < 2 or any(place.is_good for place in places.values()):
        return places
    before = _shared_words(names.values())
    after = _shared_words(words[::-1] for words in names.values())
    short = {name: "_".join(words[before : len(words) - after]) or name for name, words in names.items()}
    if not any(map(means_good, short.values())):
        return places
    return {
        folder: place._replace(kind=tuple(short.get(name, name) for name in place.kind))
        for folder, place in places.items()
    }


def _shared_words(names: Iterable[list[str]]) -> int:
    """How many words all the names start with."""
    return next((count for count, words in enumerate(zip(*names, strict=False)) if len(set(words)) > 1), 0)


def split_named(name: str) -> str | None:
    return place_of(Path(name), Path()).split


def means_good(name: str) -> bool:
    return _plain(name) in _GOOD


def means_bad(name: str) -> bool:
    return _plain(name) in _BAD


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _unglued(word: str) -> list[str]:
    """`trainannot` is two words."""
    split = next((each for each in _SPLITS if word.startswith(each) and word[len(each) :] in _COMMON_WORDS), None)
    return [split, word[len(split) :]] if split else [word]


def _plain(name: str) -> str:
    """`0_Good images` is `good`."""
    return "".join(word for word in _words(name) if word not in _EMPTY_WORDS and not word.isdecimal())
