"""From candidates to detections."""

import sys
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.detections import Detections
from edgesdk.heads.base import CANDIDATE_COLUMNS, Head, PrototypesFor
from edgesdk.heads.rules import NmsKind, Rules
from edgesdk.inference.letterbox import Placement
from edgesdk.system.arrays import Floats

NMS_KINDS = get_args(NmsKind)
"""The C knows each by its place here."""


def suppress(
    candidates: Floats, rules: Rules, thresholds: Floats, angles: Floats | None = None
) -> tuple[Floats, NDArray[np.intp], bool]:
    """The survivors, best first; where each was among the candidates; and whether `max_det` cut any off.

    Soft-NMS has lowered their scores, and merging has moved their boxes.
    """
    kind, room = NMS_KINDS.index(rules.nms), min(rules.max_det + 1, sys.maxsize)
    packed, places = _imaging.suppress(candidates, kind, rules.iou, thresholds, rules.agnostic, room, angles)
    indices = np.frombuffer(places, np.intp)
    rows: Floats = np.ndarray((len(indices), CANDIDATE_COLUMNS), np.float32, packed)
    return rows[: rules.max_det], indices[: rules.max_det], len(rows) > rules.max_det


def to_detections(
    candidates: Floats,
    head: Head,
    placement: Placement,
    names: NDArray[np.str_],
    rules: Rules,
    thresholds: Floats,
    prototypes_for: PrototypesFor | None = None,
) -> Detections:
    """Suppress candidates on the network's input, and map the survivors to the frame."""
    boxes = np.ascontiguousarray(candidates[:, :CANDIDATE_COLUMNS])
    kept, indices, truncated = suppress(boxes, rules, thresholds, head.angles(candidates))
    if head.extras:
        kept = np.hstack([kept, candidates[indices, CANDIDATE_COLUMNS:]])
    outlines, class_id = head.outlines(kept, placement, rules, prototypes_for), kept[:, 5].astype(np.int64)
    found = Detections(
        confidence=kept[:, 4].copy(),
        class_id=class_id,
        class_name=names.take(class_id),
        frame_size=placement.frame,
        truncated=truncated,
        **vars(outlines),
    )
    return found[found.area > 0] if head.drops_empty and not found.area.all() else found
