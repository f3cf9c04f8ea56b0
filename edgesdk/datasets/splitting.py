"""Dealing the frames of a set out to splits, so that some are held back for a sign-off."""

import contextlib
import hashlib
import logging
import os
import random
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from edgesdk.datasets.coco_writing import write_coco
from edgesdk.datasets.discovery import reader_of
from edgesdk.datasets.samples import LabelledSet, Sample
from edgesdk.datasets.sources import MissingSplitError, read_bytes
from edgesdk.errors import DatasetError, OptionError
from edgesdk.options import Share, checked

logger = logging.getLogger(__name__)

_Group = list[Sample]
"""Copies of one frame."""


def split_set(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    test: float,
    val: float = 0,
    seed: int = 0,
    pool: bool = False,
) -> dict[str, LabelledSet]:
    """Copy a set to a new folder, in COCO form, with these shares of its frames as `test` and `val`.

    A set that has only `train` and `val` keeps its `train` split, which a model may have learnt, and `test` is a share
    of its `val` split. With `pool`, and for every other set, all frames are dealt out. Returns the new splits.
    """
    test, val, output = checked("test", test, Share), checked("val", val, Share), Path(output)
    if test == 0 or test + val >= 1:
        raise OptionError(f"test must be over 0, and test and val together under 1, not {test:g} and {val:g}.")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise OptionError(f"{output} exists. Choose a new folder.")
    given = _every_split(data)
    whole = _joined(list(given.values()))
    if {Path(data).resolve(), *_folders(whole)} & set(output.resolve().parents):
        raise OptionError(f"{output} is inside the set, which would then hold each frame twice. Choose another folder.")

    groups = _groups(whole.samples)
    if set(given) == {"train", "val"} and not pool:
        if val:
            raise OptionError(
                f"{data} has a val split, and what is not held back stays in it. Drop --val or add --pool."
            )
        learnt = {sample.image for sample in given["train"].samples}
        dealt: dict[str, list[Sample]] = {"train": []}
        unseen = []
        for group in groups:
            if any(sample.image in learnt for sample in group):
                dealt["train"] += group
            else:
                unseen.append(group)
        logger.info("The train split is kept, and test is taken from val. --pool deals out all frames.")
        dealt |= _deal(unseen, {"val": 1 - test, "test": test}, seed)
    else:
        logger.warning("All frames are dealt out. A model that has learnt from any of them must be trained again.")
        dealt = _deal(groups, {"train": 1 - test - val, "test": test} | ({"val": val} if val else {}), seed)

    splits: dict[str, LabelledSet] = {
        name: replace(whole, samples=sorted(dealt[name], key=lambda sample: sample.image), split=name)
        for name in ("train", "val", "test")
        if name in dealt
    }
    _check(splits, data)
    return _write(splits, output)


def _every_split(data: str | os.PathLike[str]) -> dict[str, LabelledSet]:
    reader, splits = reader_of(data), {}
    for name in ("train", "val", "test", "trainval"):
        with contextlib.suppress(MissingSplitError):
            splits[name] = reader(name)
            if splits[name].split is None:
                return {"all": splits[name]}
    if "train" in splits and "val" in splits:
        splits.pop("trainval", None)  # VOC's name for the two together
    if not splits:
        raise DatasetError(f"{data} has no split named train, val or test. Name its images so in the set.")
    return splits


def _joined(parts: list[LabelledSet]) -> LabelledSet:
    """The COCO file of each split may number the classes in its own way."""
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    samples = {sample.image: sample for part in parts for sample in part.in_order_of(names).samples}
    return replace(parts[0], names=names, samples=list(samples.values()), split=None)


def _folders(labelled: LabelledSet) -> set[Path]:
    return {folder.resolve() for folder in {sample.image.parent for sample in labelled.samples}}


def _groups(samples: list[Sample]) -> list[_Group]:
    """In an order that depends only on the files' content, and not on where the set lies."""
    by_content = defaultdict(list)
    for sample in samples:
        by_content[hashlib.sha256(read_bytes(sample.image)).hexdigest()].append(sample)
    groups: dict[str, _Group] = defaultdict(list)
    for digest, copies in sorted(by_content.items()):
        if len({sample.is_bad for sample in copies}) > 1:
            good, bad = (next(each.image for each in copies if each.is_bad == side) for side in (False, True))
            logger.warning("%s and %s are the same file, but only the second is labelled as bad.", good, bad)
        # Roboflow names the flipped and turned copies of a frame NAME.rf.HASH.
        original, is_copy, _ = copies[0].image.name.partition(".rf.")
        groups[original if is_copy else digest] += copies
    return list(groups.values())


def _deal(groups: list[_Group], shares: dict[str, float], seed: int) -> dict[str, list[Sample]]:
    """Like frames come in a row, and each goes to the split that is furthest below its share."""
    groups = random.Random(seed).sample(groups, len(groups))
    frequency = Counter(class_id for group in groups for class_id in _classes(group))

    def likeness(group: _Group) -> tuple[list[tuple[int, int]], str]:
        rarest_first = sorted((frequency[class_id], class_id) for class_id in _classes(group))
        return rarest_first, group[0].image.parent.name

    dealt: dict[str, list[Sample]] = {name: [] for name in shares}
    seen: dict[str, set[int]] = {name: set() for name in shares}
    for is_bad in (True, False):
        counts = dict.fromkeys(shares, 0)
        for group in sorted((each for each in groups if any(s.is_bad for s in each) == is_bad), key=likeness):
            total, rarest = sum(counts.values()) + len(group), likeness(group)[0][:1]
            lacking = [name for name in shares for _, class_id in rarest if class_id not in seen[name]]
            name = lacking[0] if lacking else max(shares, key=lambda each: shares[each] * total - counts[each])
            dealt[name] += group
            counts[name] += len(group)
            seen[name] |= _classes(group)
    return dealt


def _classes(group: _Group) -> set[int]:
    return {label.class_id for sample in group for label in sample.labels if not label.crowd}


def _check(splits: dict[str, LabelledSet], data: object) -> None:
    for name, split in splits.items():
        if not split.samples:
            raise DatasetError(
                f"{data} has too few different frames: none is left for the {name} split. Add frames, or change the "
                "shares. If its train and val splits hold the same frames, pass --pool."
            )
    held = splits["test"]
    everything = [sample for split in splits.values() for sample in split.samples]
    absent = [held.names[class_id] for class_id in sorted(_classes(everything) - _classes(held.samples))]
    sides = {sample.is_bad for sample in held.samples}
    absent += [words for is_bad, words in ((False, "good parts"), (True, "bad parts")) if is_bad not in sides]
    if absent:
        logger.warning("The test split has none of these, and so proves nothing about them: %s.", ", ".join(absent))


def _write(splits: dict[str, LabelledSet], output: Path) -> dict[str, LabelledSet]:
    """The folder appears whole or not at all."""
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=output.parent) as scratch:
        staged, written = Path(scratch, "set"), {}
        (staged / "annotations").mkdir(parents=True)
        for name, split in splits.items():
            folder, files = Path("images", name), _file_names(split.samples)
            (staged / folder).mkdir(parents=True)
            write_coco(staged / "annotations" / f"instances_{name}.json", split, files)
            pairs = list(zip(split.samples, files, strict=True))
            for sample, file in pairs:
                shutil.copyfile(sample.image, staged / folder / file)
            written[name] = replace(split, samples=[replace(s, image=output / folder / file) for s, file in pairs])
        if output.exists():
            output.rmdir()
        staged.rename(output)
    return written


def _file_names(samples: list[Sample]) -> list[str]:
    """Each image's own name, after that of its folder where they come from several."""
    has_folders = len({sample.image.parent.name for sample in samples}) > 1
    names, taken, repeats = [], set(), Counter[str]()
    for image in (sample.image for sample in samples):
        stem = f"{image.parent.name}_{image.stem}" if has_folders else image.stem
        stem = name = stem.replace("\\", "_")
        while name.casefold() in taken:
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        taken.add(name.casefold())
        names.append(name + image.suffix)
    return names
