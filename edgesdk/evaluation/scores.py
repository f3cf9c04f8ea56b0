"""Scoring detections against a labelled set: precision and recall at the working threshold, and COCO's mAP."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from edgesdk.bundle.manifest import Manifest
from edgesdk.datasets import LabelledSet, Sample
from edgesdk.datasets.samples import as_one_class
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import DatasetError, FrameError, OptionError
from edgesdk.evaluation.average_precision import SIZES, average_precisions
from edgesdk.evaluation.matching import IN_CROWD, match_boxes, without_faint_masks
from edgesdk.shapes.outlines import OutlineKind
from edgesdk.system.concurrency import ordered_map

MAP_CONF = 0.001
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


class PartScore(Struct, frozen=True):
    """Whole frames. A bad part has a label, and a part is rejected if it has any detection."""

    bad: int = 0
    bad_let_through: int = 0
    good: int = 0
    good_rejected: int = 0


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

    def under_recall(self, target: float) -> list[ClassScore]:
        return [score for score in self.classes if score.recall is not None and score.recall < target - 1e-9]


def describe_target(result: Evaluation, target: float) -> str:
    short = ", ".join(f"{each.name} ({each.recall:.3f})" for each in result.under_recall(target))
    text = (
        f"These classes miss the recall target of {target:g}: {short}."
        if short
        else f"Every class reaches the recall target of {target:g}."
    )
    unlabelled = ", ".join(each.name for each in result.classes if not each.boxes)
    return f"{text} The set has no labels of {unlabelled}." if unlabelled else text


class Results(NamedTuple):
    """A detector's results, one for each image."""

    every: list[Detections]
    """Down to the score that mAP takes."""
    working: list[Detections]
    """Those over the threshold among these are what it returns at that threshold. Often `every` itself."""


def inspect_images(
    detector: Detector, images: Sequence[Path | Sample], on_image: Callable[[], None] = lambda: None
) -> Results:
    """Masks far under the threshold are not kept. With a `Sample`, their overlaps with its labels are."""
    lowest = min(MAP_CONF, float(detector.thresholds.min()))
    # Merging and joining use whichever boxes pass the threshold, so a lower one moves the survivors. With
    # thresholds by class, a cell may be reported under its second best class.
    twice = detector.rules.nms == "merge" or detector.settings.tile or np.ptp(detector.thresholds) > 0

    least_conf = float(detector.thresholds.min())

    def inspect(given: Path | Sample) -> tuple[Detections, Detections]:
        image, sample = (given.image, given) if isinstance(given, Sample) else (given, None)
        frame = detector.read(image)
        if sample:
            sample.note_size(frame.size)
        try:
            found = without_faint_masks(detector.predict(frame, conf=lowest, bulk=True), sample, least_conf)
        except FrameError as error:
            raise FrameError(f"{image}: {error}") from None
        return found, detector.predict(frame, bulk=True) if twice else found

    every, working = [], []
    for found, at_threshold in ordered_map(inspect, images, detector.workers):
        every.append(found)
        working.append(at_threshold)
        on_image()
    return Results(every, working if twice else every)


def evaluate_detector(detector: Detector, labelled: LabelledSet) -> Evaluation:
    """Run a detector over a set, whose classes are matched to the detector's by name, and score what it returns."""
    labelled = scorable(labelled, detector.names)
    every, working = inspect_images(detector, labelled.samples)
    return evaluate(every, labelled, conf=detector.thresholds, working=working)


def scorable(labelled: LabelledSet, names: Sequence[str]) -> LabelledSet:
    """The set under a model's class ids. Raises if there is nothing to score against."""
    _check_scorable(labelled)
    return labelled.in_order_of(names)


def labels_for(manifest: Manifest, labelled: LabelledSet) -> LabelledSet:
    """The set under the first stage's classes. Before a classifier, a one-class detector finds every class."""
    if manifest.classifier is None or len(manifest.names) > 1:
        return labelled.in_order_of(manifest.names)
    return as_one_class(labelled, manifest.names)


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
    thresholds = np.broadcast_to(np.asarray(conf, np.float32), len(names))
    boxes, detections, hits = np.zeros((3, len(names)), np.int64)
    named: list[bool] = []
    parts: Counter[tuple[bool, bool]] = Counter()
    for result, sample in zip(working, samples, strict=True):
        found = result[result.confidence > thresholds[result.class_id]]
        matched = match_boxes(found, sample, by_class=True)
        np.add.at(boxes, sample.class_ids[~sample.crowd], 1)
        np.add.at(detections, found.class_id[matched != IN_CROWD], 1)
        np.add.at(hits, found.class_id[matched >= 0], 1)
        if not (sample.labels and sample.crowd.all()):
            parts[bool(sample.labels), bool(len(found))] += 1
        located = match_boxes(found, sample, by_class=False)
        named += (found.class_id[located >= 0] == sample.class_ids[located[located >= 0]]).tolist()

    curves = average_precisions(results, labelled)
    compared = results[0].outlines.kind if labelled.has_outlines else "boxes"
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
        parts=PartScore(
            parts[True, True] + parts[True, False],
            parts[True, False],
            parts[False, True] + parts[False, False],
            parts[False, True],
        ),
        compared=compared,
        upright_boxes=None if upright is None else SizeScore(_mean(upright[0]), _mean(upright)),
    )


def _check_scorable(labelled: LabelledSet) -> None:
    if not labelled.has_boxes:
        raise DatasetError("The set has no boxes to score against. Check that its label files are in place.")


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
            if names.get(class_id) != name:
                raise OptionError(
                    f"Class {class_id} is {name!r} in the results, but the set's classes are {labelled.names}. "
                    "Pass labelled.in_order_of(detector.names)."
                )


def _mean(precisions: NDArray[np.float64]) -> float | None:
    defined = precisions[~np.isnan(precisions)]
    return float(defined.mean()) if defined.size else None


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
