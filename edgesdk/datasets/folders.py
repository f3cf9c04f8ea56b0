"""Sets with no label files, such as MVTec AD: masks say where the defects are, and folders which parts are good."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from edgesdk.datasets.folder_names import Place, places_of
from edgesdk.datasets.mask_classes import find_mask_classes
from edgesdk.datasets.mask_images import MaskImage, read_mask, regions
from edgesdk.datasets.mask_pairing import pair_masks
from edgesdk.datasets.pairing import select_split
from edgesdk.datasets.samples import Label, LabelledSet, Sample, report_missing_images
from edgesdk.errors import DatasetError
from edgesdk.images import list_images
from edgesdk.system.arrays import Array

logger = logging.getLogger(__name__)

_ANY_DEFECT = "defect"
_MOSTLY_MARKED = 0.8


class FolderSet:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._frames, self._masks, self._orphans = pair_masks(list_images(root), root)
        self._places = places_of({frame.parent for frame in self._frames}, root)
        self._good = {folder for folder, place in self._places.items() if place.is_good}
        # Beside a folder of good parts, each other folder is a kind of defect. One that holds both is neither.
        good_kinds = {self._places[folder].kind for folder in self._good}
        above = {kind[:length] for kind in good_kinds for length in range(len(kind))}
        self._bad = {
            folder
            for folder, place in self._places.items()
            if not place.is_good and (place.says_bad or (self._good and place.kind not in above))
        }
        self._labelled = self._good | self._bad | {frame.parent for frame in self._masks}
        self._has_reported = False

    @property
    def is_labelled(self) -> bool:
        return bool(self._masks or (self._good and (self._bad or len(self._good) == len(self._places))))

    def read(self, split: str) -> LabelledSet:
        samples = [
            Sample(frame, marked_bad=frame.parent in self._bad)
            for frame in self._frames
            if frame.parent in self._labelled
        ]
        chosen = select_split(LabelledSet([], samples), self._root, split)
        if not self._has_reported:
            self._report()
        masked = {frame.parent for frame in self._masks}
        labeller = _Labeller(self._root, {folder: self._places[folder] for folder in masked}, self._bad)
        samples = [labeller.labelled(sample, self._masks.get(sample.image, [])) for sample in chosen.samples]
        labeller.check(samples)
        return LabelledSet(labeller.names, samples, chosen.split, labeller.has_classes, labeller.named_by_folders)

    def _report(self) -> None:
        self._has_reported = True
        report_missing_images(self._orphans)
        if self._bad:
            good, bad = (sorted({self._places[each].kind[-1] for each in side}) for side in (self._good, self._bad))
            logger.info("Folders of good parts: %s. Of bad parts: %s.", ", ".join(good) or "none", ", ".join(bad))
        if unknown := [frame for frame in self._frames if frame.parent not in self._labelled]:
            logger.warning(
                "Skipping images of which no mask and no folder says whether they are good: %d, such as %s. "
                "If they are good, move them to a folder named `good`.",
                len(unknown),
                unknown[0],
            )


class _Labeller:
    """Turns masks into labels. A class is named by a file of classes, or else by the folder of the bad part."""

    def __init__(self, root: Path, places: dict[Path, Place], bad: set[Path]) -> None:
        self._places, self._classes = places, find_mask_classes(root) if places else None
        self._folder_classes = {
            folder: place.class_name if folder in bad else None for folder, place in places.items() if not place.is_good
        }
        kinds = {name for name in self._folder_classes.values() if name}
        self.named_by_folders = not self._classes and bool(kinds) and all(self._folder_classes.values())
        self.has_classes = bool(self._classes) or self.named_by_folders
        self.names = sorted(kinds) if self.named_by_folders else [_ANY_DEFECT]
        if self._classes:
            self.names = self._classes.names
        self._marked_shares: dict[Path, float] = {}
        self._with_void: list[Path] = []
        self._values: set[object] = set()

    def labelled(self, sample: Sample, masks: list[Path]) -> Sample:
        if not masks:
            return sample
        if other := next((path for path in masks if path.parent != masks[0].parent), None):
            raise DatasetError(f"{sample.image} has two masks, {masks[0]} and {other}. Join them or remove one.")
        folder, images = sample.image.parent, {path: self._read(path, sample.image) for path in masks}
        if len(sizes := {mask.size for mask in images.values()}) > 1:
            raise DatasetError(f"The masks of {sample.image} differ in size. Save them at the size of the image.")
        by_class: dict[str, list[Array]] = defaultdict(list)
        for path, level in ((path, level) for path, mask in images.items() for level in mask.levels):
            self._values.add(level.colour)
            if self._classes:
                name = self._classes.name_of(level, path)
            elif self.named_by_folders:
                name = str(self._folder_classes[folder])
            else:
                name = _ANY_DEFECT
            by_class[name].append(level.pixels)
        labels = tuple(
            Label(self.names.index(name), region.window, outline=region)
            for name, layers in by_class.items()
            for region in regions(np.logical_or.reduce(layers))
        )
        return Sample(sample.image, labels, declared_size=sizes.pop(), marked_bad=sample.marked_bad)

    def _read(self, path: Path, frame: Path) -> MaskImage:
        mask = read_mask(path)
        if mask.levels:
            if self._places[frame.parent].is_good:
                raise DatasetError(
                    f"{frame} is in a folder of good parts, but its mask {path} marks a defect. "
                    "Move the image, or correct the mask: its background must be black."
                )
            self._marked_shares[path] = sum(level.pixels.mean() for level in mask.levels)
        if mask.has_void:
            self._with_void.append(path)
        return mask

    def check(self, samples: list[Sample]) -> None:
        if self._classes:
            self._classes.check_numbering({self.names[label.class_id] for each in samples for label in each.labels})
        inverted = [path for path, share in self._marked_shares.items() if share > _MOSTLY_MARKED]
        if 2 * len(inverted) > len(self._marked_shares):
            raise DatasetError(
                f"Most masks, such as {inverted[0]}, mark nearly the whole image as a defect. "
                "Save them with a background of 0, which is black."
            )
        if self._with_void:
            logger.warning(
                "The value 255 beside class numbers is taken for no defect, in %d masks, such as %s.",
                len(self._with_void),
                self._with_void[0],
            )
        if not self._classes and len(self._values - {None}) > 1:
            logger.warning(
                "The masks have %d values, which are not told apart. If each is a class, name them in classes.txt.",
                len(self._values - {None}),
            )
