"""Choosing each class's threshold so that it finds a wanted share of its defects."""

import logging
import math

import numpy as np

from edgesdk.datasets import LabelledSet, Sample
from edgesdk.detector import Detector
from edgesdk.errors import VerificationError
from edgesdk.evaluation.curves import rank_by_class
from edgesdk.evaluation.matching import match_boxes
from edgesdk.evaluation.scores import MAP_CONF, inspect_images, scorable
from edgesdk.system.arrays import Array
from edgesdk.system.concurrency import ordered_map
from edgesdk.system.progress import logged_progress

logger = logging.getLogger(__name__)

_MOST_ROUNDS, _LOWERING = 8, 0.7


def thresholds_for_recall(
    detector: Detector, labelled: LabelledSet, recall: float, *, only_lower: bool = False
) -> list[float]:
    """The highest thresholds at which each class reaches the recall here. A class with no label keeps its own."""
    labelled, own = scorable(labelled, detector.names), [float(str(each)) for each in detector.thresholds]
    step = logged_progress(f"Choosing thresholds in {detector.precision.upper()}", len(labelled.samples))
    rankings = rank_by_class(inspect_images(detector, labelled.samples, step).every, labelled)
    best = [ranking.hits.sum() / ranking.boxes if ranking.boxes else 1 for ranking in rankings]
    _check_reached(detector, best, recall)
    chosen = [(ranking.threshold_for(recall) or (kept,))[0] for ranking, kept in zip(rankings, own, strict=True)]
    chosen = list(map(min, chosen, own)) if only_lower else chosen
    if not only_lower and (
        unlabelled := [name for name, each in zip(detector.names, rankings, strict=True) if not each.boxes]
    ):
        logger.warning("The set has no labels of %s, so their thresholds stay as they were.", ", ".join(unlabelled))

    # Tiles and merging join other boxes at another threshold, so what counts is a run at these very thresholds.
    for _ in range(_MOST_ROUNDS):
        reached = _recalls(detector, labelled, chosen)
        if min(reached) >= recall - 1e-9:
            break
        chosen = [
            conf if found >= recall - 1e-9 else max(round(conf * _LOWERING, 3), MAP_CONF)
            for conf, found in zip(chosen, reached, strict=True)
        ]
    _check_reached(detector, reached, recall)
    return chosen


def _recalls(detector: Detector, labelled: LabelledSet, thresholds: list[float]) -> list[float]:
    def hits(sample: Sample) -> Array:
        found = detector.predict(sample.image, conf=thresholds, bulk=True)
        return np.bincount(found.class_id[match_boxes(found, sample, by_class=True) >= 0], minlength=len(thresholds))

    labels = np.concatenate([sample.class_ids[~sample.crowd] for sample in labelled.samples])
    found = np.sum(list(ordered_map(hits, labelled.samples, detector.workers)), axis=0)
    return [
        count / boxes if boxes else 1
        for count, boxes in zip(found, np.bincount(labels, minlength=len(found)), strict=True)
    ]


def _check_reached(detector: Detector, reached: list[float], recall: float) -> None:
    short = [
        f"{name} reaches {math.floor(best * 1000) / 1000:.3f} at best"
        for name, best in zip(detector.names, reached, strict=True)
        if best < recall - 1e-9
    ]
    if short:
        raise VerificationError(
            f"In {detector.precision.upper()}, no threshold gives a recall of {recall:g}: {', '.join(short)}. "
            "Lower --recall, or train with more examples of these classes."
        )
