"""Dividing the user's frames, so that the gate judges on frames that nothing was tuned to."""

import dataclasses
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edgesdk.converters.inputs.samples import GivenData, Item, spread
from edgesdk.datasets import LabelledSet, Sample, list_frames
from edgesdk.errors import DatasetError

# These bound time and memory, whatever the size of the set.
CALIBRATION_FRAMES = 128
SEARCH_FRAMES = 12
GATE_FRAMES = 2000
_GATE_SHARE = 0.7


class Splits(NamedTuple):
    calibration: list[Path]
    search: list[Path]
    gate: list[Path]
    labelled: LabelledSet | None
    """The gate's frames with their labels, if there are any."""


def split_data(data: GivenData) -> Splits:
    """A set's own validation split is the gate's, where it has another. Else the frames are dealt out."""
    labelled = data.labelled
    samples = labelled.samples if labelled else [Sample(file) for file in data.files]
    held_out = {sample.image for sample in samples}
    others = [file for file in list_frames(data.path, "train") if file not in held_out] if labelled else []
    if len(others) < 2:
        samples = _shuffled(samples)
        count = min(len(samples) - round(_GATE_SHARE * len(samples)), CALIBRATION_FRAMES + SEARCH_FRAMES)
        others, samples = [sample.image for sample in samples[:count]], samples[count:]
    if len(others) < 2:
        raise DatasetError(
            f"{data.path} has {len(held_out)} frames: too few to calibrate INT8 and judge it. Give a hundred or more."
        )
    others = _shuffled(others)
    searched = min(SEARCH_FRAMES, max(len(others) // 4, 1))
    samples = spread(samples, GATE_FRAMES)
    return Splits(
        others[searched:][:CALIBRATION_FRAMES],
        others[:searched],
        [sample.image for sample in samples],
        labelled and dataclasses.replace(labelled, samples=samples),
    )


def _shuffled(items: Sequence[Item]) -> list[Item]:
    return random.Random(0).sample(items, len(items))
