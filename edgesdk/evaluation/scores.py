"""Scoring detections against a labelled set: precision and recall at the working threshold, and COCO's mAP."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from edgesdk.datasets import LabelledSet, Sample
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import DatasetError, FrameError, OptionError
from edgesdk.evaluation.average_precision import SIZES, average_precisions
from edgesdk.evaluation.counting import Refused, boxes_that_count, over_thresholds, scorable
from edgesdk.evaluation.faint_regions import with_faint_regions
from edgesdk.evaluation.matching import IN_CROWD, match_boxes, without_faint_masks
from edgesdk.evaluation.parts import LEAST_CONF, PartScore, judge_parts
from edgesdk.heads.maps import MapHead
from edgesdk.images.frame import Frame
from edgesdk.inference.counting import counted
from edgesdk.shapes.outlines import OutlineKind
from edgesdk.system.concurrency import ordered_map

logger = logging.getLogger(__name__)

MAP_CONF = LEAST_CONF
"""mAP needs the whole precision-recall curve, so it takes detections down to this score."""
POOR_RECALL = 0.1
"""Under this, the user is told that a model finds next to nothing."""


class ClassScore(Struct, frozen=True):
    """A figure is None where there is nothing to divide by."""

    name: str
    boxes: int
    detections: int
    precision: float | None
    recall: float | None
    map50: float | None
    map: float | None


class SizeScore(Struct, frozen=True):
    map50: float | None
    map: float | None


class Evaluation(Struct, frozen=True, kw_only=True):
    """Shares run from 0 to 1."""

    map50: float
    map: float
    """mAP50-95. Both are means over the classes that have boxes."""
    precision: float
    recall: float
    """Both over all boxes together, at the working threshold and IoU 0.5."""
    located: float
    """Recall when the class is disregarded."""
    named_correctly: float | None
    """Of the located boxes, the share whose best detection has the right class."""
    images: int
    boxes: int
    truncated_images: int
    """Those whose detections for mAP were cut by `max_det`."""
    classes: list[ClassScore]
    sizes: dict[str, SizeScore]
    parts: PartScore = PartScore()
    compared: OutlineKind = "boxes"
    """What was compared with the labels: masks or oriented boxes, if both the model and the labels have them."""
    upright_boxes: SizeScore | None = None
    """Then also the mAP of the boxes around them."""


class Results(NamedTuple):
    """A detector's results, one for each image."""

    every: list[Detections]
    """Down to the score that mAP takes."""
    working: list[Detections]
    """Those over the threshold among these are what it returns at that threshold. Often `every` itself."""


def inspect_images(
    detector: Detector,
    images: Sequence[Path | Sample],
    on_image: Callable[[], None] = lambda: None,
    *,
    count_refusals: bool = False,
    change: Callable[[Frame], Frame] | None = None,
) -> Results:
    """Masks far under the threshold are not kept. With a `Sample`, their overlaps with its labels are.

    A frame that the detector refuses raises. With `count_refusals` its result is `Refused`, unless all are refused.
    """
    least_conf = float(detector.thresholds.min())
    lowest = min(MAP_CONF, least_conf)
    is_map = isinstance(detector.bundle.manifest.head, MapHead)
    # Merging and joining use whichever boxes pass the threshold, so a lower one moves the survivors. With
    # thresholds by class, a cell may be reported under its second best class.
    twice = not is_map and (detector.rules.nms == "merge" or detector.settings.tile or np.ptp(detector.thresholds) > 0)
    refusals: list[str] = []

    def inspect(given: Path | Sample) -> tuple[Detections, Detections]:
        image, sample = (given.image, given) if isinstance(given, Sample) else (given, None)
        frame = change(detector.read(image)) if change else detector.read(image)
        if sample:
            sample.note_size(frame.size)
        try:
            found = _every_region(detector, frame) if is_map else detector.predict(frame, conf=lowest, bulk=True)
        except FrameError as error:
            if not count_refusals:
                raise FrameError(f"{image}: {error}") from None
            refusals.append(f"{image}: {error}")
            return Refused.of(frame.size), Refused.of(frame.size)
        found = without_faint_masks(found, sample, least_conf)
        return found, detector.predict(frame, bulk=True) if twice else found

    every, working = [], []
    for found, at_threshold in ordered_map(inspect, images, detector.workers):
        every.append(found)
        working.append(at_threshold)
        on_image()
    if refusals and len(refusals) == len(images):
        raise FrameError(min(refusals))
    for refusal in sorted(refusals):
        logger.warning("This frame was refused, which counts as an error. %s", refusal)
    return Results(every, working if twice else every)


def _every_region(detector: Detector, frame: Frame) -> Detections:
    found = detector.predict(frame, bulk=True)
    with detector.lend() as inspector:
        own, lowered = inspector.call({}), inspector.call({"conf": 0})

        def finish(faint: Detections) -> Detections:
            return counted(inspector.finished(frame, faint, lowered), detector.settings)

        return with_faint_regions(found, inspector.bundle.manifest.names, own.thresholds, finish)


def evaluate_detector(detector: Detector, labelled: LabelledSet) -> Evaluation:
    """Run a detector over a set, whose classes are matched to the detector's by name, and score what it returns."""
    labelled = scorable(labelled, detector)
    _check_scorable(labelled)
    every, working = inspect_images(detector, labelled.samples)
    return evaluate(every, labelled, conf=detector.thresholds, working=working)


def evaluate(
    results: Sequence[Detections],
    labelled: LabelledSet,
    *,
    conf: ArrayLike = 0.25,
    working: Sequence[Detections] | None = None,
) -> Evaluation:
    """Score one result for each sample. Class ids must be the set's: see `LabelledSet.in_order_of`.

    mAP takes every box of `results`. Precision and recall take those of `working` (default: `results`) whose score
    exceeds `conf`, which is one threshold or one for each class.
    """
    samples, names = labelled.samples, labelled.names
    working = results if working is None else working
    _check_scorable(labelled)
    for given in (results, working):
        _check_results(given, labelled)
    working = over_thresholds(working, conf)
    parts, results = judge_parts(working, samples).score, boxes_that_count(results, labelled)
    boxes, detections, hits = np.zeros((3, len(names)), np.int64)
    named: list[bool] = []
    for found, sample in zip(boxes_that_count(working, labelled), samples, strict=True):
        matched = match_boxes(found, sample, by_class=True)
        np.add.at(boxes, sample.class_ids[~sample.crowd], 1)
        np.add.at(detections, found.class_id[matched != IN_CROWD], 1)
        np.add.at(hits, found.class_id[matched >= 0], 1)
        located = match_boxes(found, sample, by_class=False)
        named += (found.class_id[located >= 0] == sample.class_ids[located[located >= 0]]).tolist()

    curves, compared = average_precisions(results, labelled), _compared(results, labelled)
    upright = None if compared == "boxes" else average_precisions(results, labelled, boxes_only=True)[:, 0]
    return Evaluation(
        map50=_mean(curves[0, 0]) or 0.0,
        map=_mean(curves[:, 0]) or 0.0,
        precision=_share(hits.sum(), detections.sum()) or 0.0,
        recall=float(hits.sum() / boxes.sum()),
        located=float(len(named) / boxes.sum()),
        named_correctly=_share(sum(named), len(named)),
        images=len(samples),
        boxes=int(boxes.sum()),
        truncated_images=sum(result.truncated for result in results),
        classes=[
            ClassScore(
                name,
                boxes=int(boxes[index]),
                detections=int(detections[index]),
                precision=_share(hits[index], detections[index]),
                recall=_share(hits[index], boxes[index]),
                map50=_mean(curves[0, 0, index]),
                map=_mean(curves[:, 0, index]),
            )
            for index, name in enumerate(names)
        ],
        sizes={
            size: SizeScore(_mean(curves[0, index]), _mean(curves[:, index])) for index, size in enumerate(SIZES, 1)
        },
        parts=parts,
        compared=compared,
        upright_boxes=None if upright is None else SizeScore(_mean(upright[0]), _mean(upright)),
    )


def _compared(results: Sequence[Detections], labelled: LabelledSet) -> OutlineKind:
    found = next((each for each in results if not isinstance(each, Refused)), results[0])
    return found.outlines.kind if labelled.has_outlines else "boxes"


def _check_scorable(labelled: LabelledSet) -> None:
    if not labelled.has_boxes:
        raise DatasetError(
            "The set has no boxes to score against. "
            "Check that its label files are in place, and that the region holds some of them."
        )


def _check_results(results: Sequence[Detections], labelled: LabelledSet) -> None:
    if len(results) != len(labelled.samples):
        raise OptionError(
            f"Got {len(results)} results for {len(labelled.samples)} images. Give one for each, in order."
        )
    names = dict(enumerate(labelled.names))
    for result, sample in zip(results, labelled.samples, strict=True):
        if result.frame_size != sample.size:
            raise OptionError(f"The result for {sample.image} is of a {result.frame_size} frame, not of {sample.size}.")
        for class_id, name in set(zip(result.class_id.tolist(), result.class_name.tolist(), strict=True)):
            if labelled.has_classes and names.get(class_id) != name:
                raise OptionError(
                    f"Class {class_id} is {name!r} in the results, but the set's classes are {labelled.names}. "
                    "Pass labelled.in_order_of(detector.names)."
                )


def _mean(precisions: NDArray[np.float64]) -> float | None:
    defined = precisions[~np.isnan(precisions)]
    return float(defined.mean()) if defined.size else None


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
