"""From candidates to detections."""

import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.detections import Detections
from edgesdk.heads.base import CANDIDATE_COLUMNS, Head
from edgesdk.heads.rules import Rules
from edgesdk.heads.segmenting import Segmenting
from edgesdk.inference.letterbox import Placement
from edgesdk.inference.masks import PrototypesFor, assemble_masks
from edgesdk.shapes.boxes import hulls_of, oriented
from edgesdk.shapes.masks import as_column
from edgesdk.system.arrays import Floats


class Survivors(NamedTuple):
    """Best first."""

    rows: Floats
    """Box, score and class. Soft-NMS has lowered the scores, and merging has moved the boxes."""
    indices: NDArray[np.intp]
    """Where each was among the candidates."""
    truncated: bool
    """Whether `max_det` cut any off."""


def suppress(candidates: Floats, rules: Rules, thresholds: Floats, angles: Floats | None = None) -> Survivors:
    room = min(rules.max_det + 1, sys.maxsize)
    packed, places = _imaging.suppress(candidates, rules.nms, rules.iou, thresholds, rules.agnostic, room, angles)
    rows, indices = np.frombuffer(packed, np.float32).reshape(-1, CANDIDATE_COLUMNS), np.frombuffer(places, np.intp)
    return Survivors(rows[: rules.max_det], indices[: rules.max_det], len(rows) > rules.max_det)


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
    boxes, extras = np.ascontiguousarray(candidates[:, :CANDIDATE_COLUMNS]), candidates[:, CANDIDATE_COLUMNS:]
    angles = extras[:, 0].copy() if head.finds == "oriented boxes" else None
    kept, indices, truncated = suppress(boxes, rules, thresholds, angles)
    class_id, xywhr, masks = kept[:, 5].astype(np.int64), None, None
    if angles is None:
        xyxy = placement.to_frame(kept[:, :4], rules.box_mapping == "nominal")
    else:
        xywhr = placement.oriented_to_frame(oriented(kept, angles[indices]))
        xyxy = hulls_of(xywhr)
    if isinstance(head, Segmenting):
        assert prototypes_for is not None
        rows = np.hstack([kept, extras[indices]])
        masks = as_column(list(assemble_masks(head, rows, xyxy, placement, prototypes_for)) if len(kept) else [])
    found = Detections(
        xyxy, kept[:, 4].copy(), class_id, names[class_id], placement.frame, truncated, None, xywhr, masks
    )
    if isinstance(head, Segmenting) and not head.cuts_first and not found.area.all():
        return found[found.area > 0]  # as Ultralytics does
    return found
