"""Which detection is which label, by COCO's rules. Masks and oriented boxes count where a label has an outline."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgesdk.datasets import Sample
from edgesdk.detections import Detections
from edgesdk.shapes.boxes import least_rectangle, pairwise_iou
from edgesdk.shapes.masks import MaskCrop, as_column
from edgesdk.shapes.outlines import Masks, OrientedBoxes, OutlineKind, Outlines
from edgesdk.system.arrays import Floats

MATCH_IOU = 0.5
FALSE_ALARM, IN_CROWD = -1, -2
# Enough for the margin within which a score counts neither way.
_KEPT_UNDER_THRESHOLD = 0.05
_KEPT_HEAT_SIDE = 64


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Measured(Detections):
    """A result whose masks were compared with a sample's labels, so that it need not keep them all."""

    label_overlaps: Floats | None = None


def without_faint_masks(found: Detections, sample: Sample | None, conf: float) -> Detections:
    """For mAP a frame has hundreds of masks, and those of a whole set would fill the memory."""
    if found.mask_crops is None:
        return found
    columns: dict[str, Any] = vars(found) | {"mask_crops": found.mask_crops.copy()}
    columns["mask_crops"][found.confidence <= conf - _KEPT_UNDER_THRESHOLD] = MaskCrop()
    columns["heat"] = tuple(heat.thumbnail(_KEPT_HEAT_SIDE) for heat in found.heat)
    return Measured(**columns, label_overlaps=overlaps_with_labels(found, sample) if sample else None)


def overlaps_with_labels(found: Detections, sample: Sample, *, boxes_only: bool = False) -> Floats:
    """For a crowd, the share of the detection that lies in it."""
    if isinstance(found, Measured) and found.label_overlaps is not None and not boxes_only:
        return found.label_overlaps
    overlap = pairwise_iou(found.xyxy, sample.boxes)
    sizes = np.tile(box_areas(found.xyxy)[:, None], len(sample.labels)), box_areas(sample.boxes)
    outlined = [index for index, label in enumerate(sample.labels) if label.outline and not boxes_only]
    if outlined and found.outlines.kind != "boxes":
        drawn = _outlines_of(sample, outlined, found.outlines.kind)
        overlap[:, outlined] = found.outlines.overlaps(drawn)
        sizes[0][:, outlined], sizes[1][outlined] = found.area[:, None], drawn.areas()
    inside = overlap / (1 + overlap) * (sizes[0] + sizes[1]) / np.maximum(sizes[0], 1e-12)
    return np.asarray(np.where(sample.crowd, inside, overlap), np.float32)


def _outlines_of(sample: Sample, indices: list[int], kind: OutlineKind) -> Outlines:
    labels = [sample.labels[index] for index in indices]
    if kind == "masks":
        return Masks(sample.boxes[indices], as_column([sample.mask(label) for label in labels]))
    return OrientedBoxes.of([least_rectangle(np.vstack(sample.polygons(label) or [np.zeros(2)])) for label in labels])


def box_areas(boxes: Floats) -> Floats:
    return np.asarray(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))


def match_boxes(found: Detections, sample: Sample, *, by_class: bool) -> NDArray[np.int64]:
    """Each detection's label at IoU 0.5, or else `FALSE_ALARM` or `IN_CROWD`."""
    overlap = overlaps_with_labels(found, sample) * ((found.class_id[:, None] == sample.class_ids) | (not by_class))
    matched = assign(overlap, found.confidence, np.array([MATCH_IOU]), sample.crowd[None], sample.crowd)[0]
    return np.where(np.append(sample.crowd, False)[matched], IN_CROWD, matched)


def assign(
    overlap: Floats, scores: Floats, least: NDArray[np.float64], ignored: NDArray[np.bool_], crowd: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Best score first, each detection takes the free label that it overlaps most. An ignored one is its last choice.

    There is a row of results for each `least` overlap, with its own row of `ignored` labels. A crowd stays free.
    """
    matched, free = np.full((len(least), len(scores)), FALSE_ALARM), np.ones(ignored.shape, np.bool_)
    order, rows = np.argsort(-scores, kind="stable"), np.arange(len(least))
    least = least[:, None] - 1e-7  # the overlaps are float32
    for index in order[overlap.max(axis=1, initial=0)[order] >= least.min()]:
        merit = (overlap[index] + 2 * ~ignored) * (free & (overlap[index] >= least))
        best = merit.shape[1] - 1 - merit[:, ::-1].argmax(axis=1)  # of equal ones, the last
        takes = merit[rows, best] > 0
        matched[takes, index] = best[takes]
        free[rows[takes], best[takes]] = crowd[best[takes]]
    return matched
