"""From candidates to detections."""

import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.detections import Detections
from edgesdk.heads.rules import Rules
from edgesdk.inference.letterbox import Placement
from edgesdk.system.arrays import Floats


class Survivors(NamedTuple):
    """Best first."""

    rows: Floats
    """Box, score and class. Soft-NMS has lowered the scores, and merging has moved the boxes."""
    indices: NDArray[np.intp]
    """Where each was among the candidates."""
    truncated: bool
    """Whether `max_det` cut any off."""


def suppress(candidates: Floats, rules: Rules, thresholds: Floats) -> Survivors:
    room = min(rules.max_det + 1, sys.maxsize)
    packed, places = _imaging.suppress(candidates, rules.nms, rules.iou, thresholds, rules.agnostic, room)
    rows, indices = np.frombuffer(packed, np.float32).reshape(-1, 6), np.frombuffer(places, np.intp)
    return Survivors(rows[: rules.max_det], indices[: rules.max_det], len(rows) > rules.max_det)


def to_detections(
    candidates: Floats, placement: Placement, names: NDArray[np.str_], rules: Rules, thresholds: Floats
) -> Detections:
    """Suppress candidates on the network's input, and map the survivors to the frame."""
    kept, _, truncated = suppress(candidates, rules, thresholds)
    class_id = kept[:, 5].astype(np.int64)
    xyxy = placement.to_frame(kept[:, :4], rules.box_mapping == "nominal")
    return Detections(xyxy, kept[:, 4].copy(), class_id, names[class_id], placement.frame, truncated)
