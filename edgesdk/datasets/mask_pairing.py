"""Telling masks from frames, and which frame each mask belongs to. Both its name and its pixels must say so."""

import functools
import re
import string
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from edgesdk.datasets.folder_names import Place, place_of
from edgesdk.datasets.mask_images import are_one_picture, looks_like_mask
from edgesdk.errors import DatasetError

_MASK_WORD = r"(?:masks?|gt|ground_?truth|labels?|seg|segmentation)"
_MASK_AFFIX = re.compile(rf"(?:^|[-_. ]){_MASK_WORD}\d?$|^{_MASK_WORD}[-_. ]", re.IGNORECASE)
_FRAME_AFFIX = re.compile(r"(?:^|[-_. ])(?:image|img|rgb)$|^(?:image|img)[-_. ]", re.IGNORECASE)
# Of two files that differ only in their suffix, the one that is earlier here may be the mask.
_MASK_SUFFIXES = (".png", ".gif", ".bmp", ".tif", ".tiff")
_EXAMINED_FILES = 8


class Pairing(NamedTuple):
    frames: list[Path]
    masks: dict[Path, list[Path]]
    """Of each frame that has any."""
    orphans: list[Path]
    """Masks that belong to no frame."""


def without_masks(images: Sequence[Path], root: Path) -> list[Path]:
    return pair_masks(images, root).frames


def pair_masks(images: Sequence[Path], root: Path) -> Pairing:
    places = functools.cache(lambda folder: place_of(folder, root))
    # Files that are named alike are masks together, or frames together.
    groups: dict[str, list[Path]] = defaultdict(list)
    for image in images:
        affix = _MASK_AFFIX.search(image.stem)
        if sign := places(image.parent).mask_folder or (affix and affix[0].rstrip(string.digits)):
            groups[sign].append(image)
    named = {image for group in groups.values() for image in group}
    others = [image for image in images if image not in named]

    owners: dict[Path, Path | None] = dict(_masks_by_suffix(others))
    index = _FrameIndex([image for image in others if image not in owners], places)
    for group in groups.values() if others else ():
        if _are_masks(group, index):
            owners |= {mask: index.frame_of(mask) for mask in group}

    _check_for_unnamed_masks([image for image in images if image not in owners])
    masks = defaultdict(list)
    for mask, frame in owners.items():
        # VOC and CVAT draw each object twice: once by class and once by number.
        if frame and mask.parent.name != "SegmentationObject":
            masks[frame].append(mask)
    orphans = [mask for mask, frame in owners.items() if frame is None]
    return Pairing([image for image in images if image not in owners], dict(masks), orphans)


class _FrameIndex:
    def __init__(self, frames: Sequence[Path], places: Callable[[Path], Place]) -> None:
        self._places = places
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_kind: dict[tuple[tuple[str, ...], str], list[Path]] = defaultdict(list)
        for frame in frames:
            for stem in {frame.stem.lower(), frame.name.lower(), _FRAME_AFFIX.sub("", frame.stem).lower()}:
                self._by_stem[stem].append(frame)
                self._by_kind[places(frame.parent).kind, stem].append(frame)

    def candidates(self, mask: Path) -> list[Path]:
        place = self._places(mask.parent)
        for stem in (mask.stem.lower(), _MASK_AFFIX.sub("", mask.stem).lower()):
            found = self._by_kind.get((place.kind, stem)) or [
                frame for frame in self._by_stem.get(stem, ()) if _end_alike(place, self._places(frame.parent))
            ]
            found = [frame for frame in found if place.split in (None, self._places(frame.parent).split or place.split)]
            if found:
                # Good and bad parts are often numbered alike, and only the bad ones have masks.
                return [frame for frame in found if not self._places(frame.parent).is_good] or found
        return []

    def frame_of(self, mask: Path) -> Path | None:
        found = self.candidates(mask)
        if len(found) > 1:
            raise DatasetError(
                f"The mask {mask} could belong to {found[0]} or to {found[1]}. Rename or remove one of them."
            )
        return found[0] if found else None


def _end_alike(first: Place, second: Place) -> bool:
    """`masks/crack` may belong to `line2/crack`, and never to `line2/pit`."""
    return all(ours == theirs for ours, theirs in zip(first.kind[::-1], second.kind[::-1], strict=False))


def _are_masks(group: list[Path], index: _FrameIndex) -> bool:
    paired = next((mask for mask in group if index.candidates(mask)), None)
    looks_so = any(map(looks_like_mask, _some(group)))
    if paired and not looks_so:
        raise DatasetError(
            f"{paired} is named like the mask of {index.candidates(paired)[0]}, but it looks like a photograph. "
            "Rename it, or give only the folder that holds the frames."
        )
    if looks_so and not paired and all(map(looks_like_mask, _some(group))):
        raise DatasetError(
            f"{group[0]} seems to be a mask, but no image has its name. Give each mask the name of its image, "
            "or give only the folder that holds the frames."
        )
    return paired is not None


def _masks_by_suffix(images: Sequence[Path]) -> dict[Path, Path]:
    """The frame of each `a.png` that is the mask of an `a.jpg` beside it, and not a copy of it."""
    namesakes = defaultdict(list)
    for image in images:
        namesakes[image.parent, image.stem].append(image)
    by_folder: dict[Path, dict[Path, Path]] = defaultdict(dict)
    for (folder, _), files in namesakes.items():
        ranked = [file for suffix in _MASK_SUFFIXES for file in files if file.suffix.lower() == suffix]
        if len(files) == 2 and ranked:
            by_folder[folder][ranked[0]] = files[1 - files.index(ranked[0])]
    found: dict[Path, Path] = {}
    for frames in by_folder.values():
        if any(looks_like_mask(mask) and not are_one_picture(mask, frames[mask]) for mask in _some(list(frames))):
            found |= frames
    return found


def _check_for_unnamed_masks(frames: Sequence[Path]) -> None:
    """Such as `targets/a.png` or `a_target.png`. They could be frames of another camera, so this is not guessed."""
    by_stem = defaultdict(list)
    for frame in frames:
        by_stem[frame.stem].append(frame)
    suspects: dict[object, dict[Path, Path]] = defaultdict(dict)
    for frame in frames:
        if other := next((each for each in by_stem[frame.stem] if each.parent != frame.parent), None):
            suspects[frame.parent][frame] = other
        elif (parts := re.fullmatch(r"(.+)[-_.]([^\W\d_]+)", frame.stem)) and parts[1] in by_stem:
            suspects[parts[2]][frame] = by_stem[parts[1]][0]
    for others in suspects.values():
        examined = _some(list(others))
        if all(looks_like_mask(each) and not looks_like_mask(others[each]) for each in examined):
            raise DatasetError(
                f"{examined[0]} looks like a mask of {others[examined[0]]}. If it is one, put the masks in a folder "
                "named `masks`. Or else give only the folder that holds the frames."
            )


def _some(files: list[Path]) -> list[Path]:
    return files[:: max(len(files) // _EXAMINED_FILES, 1)]
