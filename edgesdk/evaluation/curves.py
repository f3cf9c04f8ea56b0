"""Detections in order of score, each marked right or wrong: precision-recall curves, and what follows from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgesdk.datasets import Label, LabelledSet, Sample
from edgesdk.detections import Detections
from edgesdk.evaluation.average_precision import area_under
from edgesdk.evaluation.counting import boxes_that_count, over_thresholds
from edgesdk.evaluation.matching import IN_CROWD, match_boxes
from edgesdk.system.arrays import Array

_RESAMPLES = 200


@dataclass(frozen=True)
class Ranking:
    """One class's detections over a set, best first, matched at IoU 0.5.

    `weights` says how many times each frame counts, for resampling.
    """

    scores: NDArray[np.float32]
    hits: NDArray[np.bool_]
    frames: NDArray[np.int64]
    boxes_by_frame: NDArray[np.int64]

    @property
    def boxes(self) -> int:
        return int(self.boxes_by_frame.sum())

    def found(self, weights: NDArray[np.int64]) -> int:
        return int(weights[self.frames[self.hits]].sum())

    def curve(self, weights: NDArray[np.int64] | None = None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Recall and precision after each detection."""
        weights = np.ones_like(self.boxes_by_frame) if weights is None else weights
        counted = weights[self.frames]
        right = np.cumsum(counted * self.hits)
        return right / max(int(weights @ self.boxes_by_frame), 1), right / np.maximum(np.cumsum(counted), 1)

    def average_precision(self, weights: NDArray[np.int64] | None = None) -> float:
        """As `edgesdk eval` reports it, but quick enough to resample hundreds of times."""
        return area_under(*self.curve(weights))

    def threshold_for(self, recall: float) -> float | None:
        """The highest `conf` of three decimals that reaches this recall."""
        reaching = np.flatnonzero(self.curve()[0] >= recall - 1e-9)
        if not self.boxes or not len(reaching):
            return None
        return max(math.ceil(float(self.scores[reaching[0]]) * 1000 - 1e-3) - 1, 0) / 1000  # a score must exceed it


def resamplings(frames: int) -> NDArray[np.int64]:
    """Rows of weights, of which the first is the set as it is. They never change, so a difference is paired."""
    resampled = np.random.default_rng(0).multinomial(frames, np.full(frames, 1 / frames), _RESAMPLES)
    return np.vstack([np.ones(frames, np.int64), resampled])


def rank_by_class(results: Sequence[Detections], labelled: LabelledSet) -> list[Ranking]:
    results = boxes_that_count(results, labelled)
    matched = np.concatenate(
        [match_boxes(found, sample, by_class=True) for found, sample in zip(results, labelled.samples, strict=True)]
    )
    scores = np.concatenate([found.confidence for found in results])
    classes = np.concatenate([found.class_id for found in results])
    frames = np.repeat(np.arange(len(results), dtype=np.int64), [len(found) for found in results])
    boxes = np.array([np.bincount(s.class_ids[~s.crowd], minlength=len(labelled.names)) for s in labelled.samples])
    order = np.argsort(-scores, kind="stable")
    order = order[matched[order] != IN_CROWD]
    picks = (order[classes[order] == class_id] for class_id in range(len(labelled.names)))
    return [
        Ranking(scores[pick], matched[pick] >= 0, frames[pick], boxes[:, index]) for index, pick in enumerate(picks)
    ]


class Scored:
    """One model's results on a set, as they are and under each resampling of the frames."""

    def __init__(
        self, every: Sequence[Detections], working: Sequence[Detections], labelled: LabelledSet, conf: ArrayLike
    ) -> None:
        working = over_thresholds(working, conf)
        rankings, at_threshold = rank_by_class(every, labelled), rank_by_class(working, labelled)
        self.labelled, self.working = labelled, working
        self.thresholds = np.asarray(conf if np.ndim(conf) else np.full(len(rankings), conf), np.float32)
        self.boxes, self.found, self.precision = np.stack(
            [_figures(rankings, at_threshold, weights) for weights in resamplings(len(every))], axis=1
        )

    def map50(self, classes: slice = slice(None)) -> NDArray[np.float64]:
        """For each resampling that holds a box of these classes. The first is the set as it is."""
        return _ratios(self.precision[:, classes], self.boxes[:, classes] > 0)

    def recall(self, classes: slice = slice(None)) -> NDArray[np.float64]:
        return _ratios(self.found[:, classes], self.boxes[:, classes])


def _ratios(parts: Array, wholes: Array) -> NDArray[np.float64]:
    present = wholes.any(axis=1)
    return np.asarray(parts[present].sum(axis=1) / wholes[present].sum(axis=1))


def _figures(
    rankings: Sequence[Ranking], at_threshold: Sequence[Ranking], weights: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Boxes, boxes found and average precision, by class."""
    return np.array(
        [
            [weights @ ranking.boxes_by_frame for ranking in rankings],
            [ranking.found(weights) for ranking in at_threshold],
            [ranking.average_precision(weights) if ranking.boxes else 0 for ranking in rankings],
        ],
        np.float64,
    )


def pseudo_labels(
    files: Sequence[Path], results: Sequence[Detections], names: Sequence[str], conf: ArrayLike, margin: float
) -> LabelledSet:
    """A model's own detections as labels. Those within the margin of the threshold count neither way."""
    samples, thresholds = [], np.broadcast_to(conf, len(names))
    for file, found in zip(files, results, strict=True):
        solid = found[
            (found.confidence > thresholds[found.class_id] - margin)
            & (found.xyxy[:, 2:] > found.xyxy[:, :2]).all(axis=1)
        ]
        solid = solid[(solid.xyxy[:, 2:] > 0).all(axis=1) & (solid.xyxy[:, :2] < solid.frame_size).all(axis=1)]
        labels = tuple(
            Label(box.class_id, box.xyxy, bool(box.confidence <= thresholds[box.class_id] + margin), outline)
            for box, outline in zip(solid, _outlines(solid), strict=True)
        )
        samples.append(Sample(file, labels))
    return LabelledSet(list(names), samples)


def _outlines(found: Detections) -> list[Any]:
    if (corners := found.xyxyxyxy) is not None:
        return [(tuple(polygon),) for polygon in corners.reshape(-1, 8).tolist()]
    return list(found.outlines.masks()) or [()] * len(found)
