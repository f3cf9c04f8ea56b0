"""What the name of a folder says about the images in it."""

import re
from pathlib import Path
from typing import NamedTuple

from edgesdk.datasets.sources import SPLIT_SPELLINGS

_SPLITS = {word: split for split, words in SPLIT_SPELLINGS.items() for word in words}
_MASK_WORDS = frozenset(
    {"mask", "masks", "gt", "groundtruth", "truth", "label", "labels", "annotation", "annotations", "annot", "ann"}
    | {"seg", "segmentation", "segmentations", "segmentationclass", "segmentationobject"}
)
_EMPTY_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpegimages", "frames", "data", "dir", "ground", "set", "parts", "samples"}
    | {"obj"}
)
_GOOD = frozenset(
    {"good", "ok", "okay", "normal", "pass", "passed", "free", "defectfree", "nodefect", "nodefects", "nondefective"}
)
_BAD = frozenset(
    {"bad", "ng", "nok", "ko", "notok", "notgood", "nogood", "fail", "failed", "reject", "rejects", "rejected"}
    | {"defect", "defects", "defective", "anomaly", "anomalies", "anomalous", "abnormal"}
)


class Place(NamedTuple):
    """Where an image lies in its set."""

    split: str | None
    kind: tuple[str, ...]
    """Its folders, without those that are named only for a split, for images or for masks."""
    mask_folder: str | None

    @property
    def is_good(self) -> bool:
        return any(_plain(name) in _GOOD for name in self.kind)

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
        words = _words(name)
        is_for_masks = not _MASK_WORDS.isdisjoint(words)
        if is_for_masks:
            mask_folder = name
        if words and all(word in _SPLITS or word in _MASK_WORDS or word in _EMPTY_WORDS for word in words):
            split = next((_SPLITS[word] for word in words if word in _SPLITS), split)
        elif not is_for_masks:
            kind.append(name)
    return Place(split, tuple(kind), mask_folder)


def split_named(name: str) -> str | None:
    return place_of(Path(name), Path()).split


def means_bad(name: str) -> bool:
    return _plain(name) in _BAD


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _plain(name: str) -> str:
    """`0_Good images` is `good`."""
    return "".join(word for word in _words(name) if word not in _EMPTY_WORDS and not word.isdecimal())
