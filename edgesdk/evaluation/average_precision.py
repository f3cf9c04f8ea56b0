"""COCO's average precision, for each IoU threshold, size and class."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgesdk.datasets import LabelledSet
from edgesdk.detections import Detections
from edgesdk.evaluation.matching import assign, box_areas, overlaps_with_labels
from edgesdk.system.arrays import Array, Floats

SIZES = ("small", "medium", "large")
"""COCO's: boxes of an area under 32x32, up to 96x96, and above, in pixels of the frame."""
_AREAS = np.array([[0, np.inf], [0, 32**2], [32**2, 96**2], [96**2, np.inf]])
_IOUS = np.linspace(0.5, 0.95, 10)
_RECALL_STEPS = np.linspace(0, 1, 101)


def area_under(recall: Array, precision: Array) -> float:
    """From the recall and the precision after each detection."""
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return float(envelope[np.searchsorted(recall, _RECALL_STEPS)].mean())


def average_precisions(
    results: Sequence[Detections], labelled: LabelledSet, *, boxes_only: bool = False
) -> NDArray[np.float64]:
    """(IoU threshold, all sizes and then each, class), with NaN where there is no label."""
    cases, classes = len(_IOUS) * len(_AREAS), len(labelled.names)
    least, labels = np.repeat(_IOUS, len(_AREAS)), np.zeros((classes, cases), np.int64)
    hits, counted = [], []  # a bit for each case, since a set may have millions of detections
    for found, sample in zip(results, labelled.samples, strict=True):
        ignored = ~_in_sizes(sample.boxes) | sample.crowd
        np.add.at(labels, sample.class_ids, ~ignored.T)
        overlap = overlaps_with_labels(found, sample, boxes_only=boxes_only) * (
            found.class_id[:, None] == sample.class_ids
        )
        matched = assign(overlap, found.confidence, least, ignored, sample.crowd)
        is_hit = np.take_along_axis(np.column_stack([~ignored, np.zeros(cases, np.bool_)]), matched, axis=1)
        hits.append(np.packbits(is_hit, axis=0))
        counted.append(np.packbits(is_hit | (matched < 0) & _in_sizes(found.xyxy), axis=0))

    order = np.argsort(-np.concatenate([found.confidence for found in results]), kind="stable")
    ordered_classes = np.concatenate([found.class_id for found in results])[order]
    all_hits, all_counted, precisions = np.hstack(hits), np.hstack(counted), np.full((classes, cases), np.nan)
    for class_id in np.flatnonzero(labels.any(axis=1)):
        own = order[ordered_classes == class_id]
        own_hits, own_counted = all_hits[:, own], all_counted[:, own]
        for case in np.flatnonzero(labels[class_id]):
            bit = 128 >> case % 8
            places = np.flatnonzero(own_hits[case // 8, own_counted[case // 8] & bit > 0] & bit) + 1
            right = np.arange(1, len(places) + 1)  # precision peaks at hits, so the other points do not matter
            precisions[class_id, case] = area_under(right / labels[class_id, case], right / places)
    return precisions.T.reshape(len(_IOUS), len(_AREAS), classes)


def _in_sizes(boxes: Floats) -> NDArray[np.bool_]:
    """A row for each case, and a column for each box."""
    areas = box_areas(boxes)
    return np.tile((_AREAS[:, :1] <= areas) & (areas <= _AREAS[:, 1:]), (len(_IOUS), 1))
