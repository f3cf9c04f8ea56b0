"""What a map would report at lower thresholds, which mAP, AUROC and the choice of thresholds need.

At one very low threshold the whole frame is one region. So the threshold falls in steps, and each step adds the
regions that touch no earlier one.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from edgesdk.detections import Detections, concatenated
from edgesdk.inference.regions import regions_of
from edgesdk.system.arrays import Floats

_STEPS = (1, 0.9, 0.8, 0.6, 0.4, 0.2, 0.05, 0.002)
"""Shares of the working threshold."""
_MOST_IN_A_STEP = 20


def with_faint_regions(
    found: Detections, names: Sequence[str], thresholds: Floats, finish: Callable[[Detections], Detections]
) -> Detections:
    """`found` is the result at `thresholds`. `finish` applies the station's rules, and any second stage."""
    for (higher, lower), heat in itertools.product(itertools.pairwise(_STEPS), found.heat):
        new = regions_of(heat, found.frame_size, names, thresholds * np.float32(lower), _MOST_IN_A_STEP)
        # One that was too small to count at the step before would not be reported over that step.
        confidence = np.minimum(new.confidence, thresholds[new.class_id] * np.float32(higher))
        new = dataclasses.replace(new, confidence=confidence, truncated=False)
        if len(new := new[~new.outlines.overlaps(found.outlines).any(axis=1)]):
            found = concatenated([found, finish(new)])
    return found[np.argsort(-found.confidence, kind="stable")]
