"""Dividing the user's frames, so that the gate judges on frames that nothing was tuned to."""

import dataclasses
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edgesdk.converters.inputs.samples import GivenData, Item, spread
from edgesdk.datasets import LabelledSet, Sample
from edgesdk.datasets.discovery import load_if_labelled
from edgesdk.errors import DatasetError

# These bound time and memory, whatever the size of the set.
CALIBRATION_FRAMES = 128
SEARCH_FRAMES = 12
GATE_FRAMES = 2000
_GATE_SHARE, _GATE_SHARE_IF_PRUNED = 0.7, 0.5
_LEAST_TO_PRUNE = 30


class Splits(NamedTuple):
    calibration: list[Path]
    search: list[Path]
    gate: list[Path]
    labelled: LabelledSet | None
    """The gate's frames with their labels, if there are any."""
    spare: list[Sample]
    """Every frame that is not the gate's. Pruning learns from these."""


def split_data(data: GivenData, is_pruned: bool = False) -> Splits:
    """A set's own validation split is the gate's, where it has another. Else the frames are dealt out."""
    labelled = data.labelled
    samples = labelled.samples if labelled else [Sample(file) for file in data.files]
    held_out = {sample.image for sample in samples}
    training = labelled and load_if_labelled(data.path, "train")
    others = [sample for sample in training.samples if sample.image not in held_out] if training else []
    if len(others) < 2:
        samples = _shuffled(samples)
        count = min(len(samples) - round(_GATE_SHARE * len(samples)), CALIBRATION_FRAMES + SEARCH_FRAMES)
        if is_pruned:
            count = len(samples) - min(round(_GATE_SHARE_IF_PRUNED * len(samples)), GATE_FRAMES)
        others, samples = samples[:count], samples[count:]
    if len(others) < 2 and not is_pruned:
        raise DatasetError(
            f"{data.path} has {len(held_out)} frames: too few to calibrate INT8 and judge it. Give a hundred or more."
        )
    if is_pruned and len(others) < _LEAST_TO_PRUNE:
        raise DatasetError(
            f"Too few frames to prune: {len(others)} are left beside the {len(samples)} of the gate, and it needs at "
            f"least {_LEAST_TO_PRUNE} to learn from. Give more frames in --data; some hundreds are best."
        )
    others = _shuffled(others)
    searched = min(SEARCH_FRAMES, max(len(others) // 4, 1))
    samples = spread(samples, GATE_FRAMES)
    return Splits(
        [sample.image for sample in others[searched:][:CALIBRATION_FRAMES]],
        [sample.image for sample in others[:searched]],
        [sample.image for sample in samples],
        labelled and dataclasses.replace(labelled, samples=samples),
        others,
    )


def _shuffled(items: Sequence[Item]) -> list[Item]:
    return random.Random(0).sample(items, len(items))
