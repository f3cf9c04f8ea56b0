"""Which labels and which detections count in a score."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import Manifest
from edgesdk.bundle.settings import Settings
from edgesdk.datasets import Label, LabelledSet, Sample
from edgesdk.datasets.samples import as_one_class
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.inference.counting import is_in_zones, is_large_enough
from edgesdk.shapes.masks import as_column
from edgesdk.shapes.outlines import Masks, OrientedBoxes, Outlines
from edgesdk.system.arrays import Floats, Size

ANY_CLASS = "any defect"
"""The one class of a set that is scored without classes."""


class Refused(Detections):
    """Stands for a frame that the detector refused. It counts as an error, whether the part is good or bad."""

    @classmethod
    def of(cls, size: Size) -> "Refused":
        scores, ids = np.zeros(0, np.float32), np.zeros(0, np.int64)
        return cls(scores.reshape(0, 4), scores, ids, np.zeros(0, np.str_), size)


def inspected_files(samples: Sequence[Sample], results: Sequence[Detections]) -> list[Path]:
    return [sample.image for sample, found in zip(samples, results, strict=True) if not isinstance(found, Refused)]


def labels_that_count(sample: Sample, settings: Settings, has_classes: bool = True) -> Sample:
    """The sample with only the labels that a detector with these settings must find. With none left, it is good.

    A label that crosses the border of the region is cut there, as its detection is.
    """
    if not sample.labels or not (settings.roi or settings.has_rules):
        return sample
    roi = settings.roi or (0, 0, *sample.size)
    boxes = sample.boxes.clip(np.tile(roi[:2], 2), np.tile(roi[2:], 2)).astype(np.float32)
    counts = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    for index in np.flatnonzero(counts) if settings.has_rules else ():
        counts[index] = _keeps_the_rules(sample, sample.labels[index], boxes[[index]], settings, has_classes)
    in_own_units = boxes / np.tile(sample.size, 2) if sample.normalised else boxes
    labels = tuple(
        label._replace(xyxy=tuple(box))
        for label, box, is_kept in zip(sample.labels, in_own_units.tolist(), counts, strict=True)
        if is_kept
    )
    counted = dataclasses.replace(sample, labels=labels, marked_bad=False)
    counted.note_size(sample.size)
    return counted


def _keeps_the_rules(sample: Sample, label: Label, box: Floats, settings: Settings, has_class: bool) -> bool:
    """A slanting defect is longer than the sides of its upright box, so with an outline its own length counts too."""
    outline, forms = Outlines(box), [Outlines(box)]
    if label.outline:
        outline = Masks(box, as_column([sample.mask(label)]))
        forms.append(OrientedBoxes.of(outline.rectangles()))
    class_ids = np.array([label.class_id]) if has_class else None
    return any(is_large_enough(form, class_ids, settings)[0] for form in forms) and is_in_zones(outline, settings)[0]


def under_names(labelled: LabelledSet, names: Sequence[str], as_any_class: bool) -> LabelledSet:
    """The set under a model's class ids, or under one class if its labels or the model have none."""
    if as_any_class:
        labelled = dataclasses.replace(labelled, has_classes=False, named_by_folders=False)
    if labelled.has_classes:
        labelled = labelled.in_order_of(names)  # it may find that the classes are only names of folders
    return labelled if labelled.has_classes else as_one_class(labelled, [ANY_CLASS])


def scorable(labelled: LabelledSet, detector: Detector) -> LabelledSet:
    """The set as this detector is judged on it."""
    manifest = detector.bundle.manifest
    as_any_class = manifest.is_anomaly_model and manifest.classifier is None
    return _counted(under_names(labelled, detector.names, as_any_class), detector.settings)


def labels_for(manifest: Manifest, labelled: LabelledSet) -> LabelledSet:
    """The same for the first stage alone. Before a classifier, a one-class detector finds every class."""
    settings = Bundle(manifest, {}).first_stage().manifest.settings
    if manifest.classifier is None or len(manifest.names) > 1:
        return _counted(under_names(labelled, manifest.names, manifest.is_anomaly_model), settings)
    return _counted(as_one_class(labelled, manifest.names), settings)


def _counted(labelled: LabelledSet, settings: Settings) -> LabelledSet:
    samples = [labels_that_count(each, settings, labelled.has_classes) for each in labelled.samples]
    return dataclasses.replace(labelled, samples=samples)


def over_thresholds(results: Sequence[Detections], conf: ArrayLike) -> list[Detections]:
    """`conf` is one threshold, or one for each of the model's classes."""
    limits = np.asarray(conf, np.float32)
    return [found[found.confidence > (limits[found.class_id] if limits.ndim else limits)] for found in results]


def boxes_that_count(results: Sequence[Detections], labelled: LabelledSet) -> list[Detections]:
    """The results under the set's classes. On a bad part with no labels, a box is neither right nor wrong."""
    counted = []
    for found, sample in zip(results, labelled.samples, strict=True):
        if sample.is_bad and not sample.labels:
            found = found[:0]
        if not labelled.has_classes:
            names = np.full(len(found), labelled.names[0])
            found = dataclasses.replace(found, class_id=np.zeros(len(found), np.int64), class_name=names)
        counted.append(found)
    return counted
