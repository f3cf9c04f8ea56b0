"""Checking a conversion against labels. A bundle can equal its source, and still have the wrong pixels or names."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

import msgspec

from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Accuracy, Findings
from edgesdk.bundle.manifest import Geometry, PixelFormat, Resize
from edgesdk.bundle.summary import describe_input
from edgesdk.converters.importers.families import IMAGENET
from edgesdk.converters.inputs.samples import spread
from edgesdk.converters.verify.naming import gather_evidence, labels_of_classes, misnaming
from edgesdk.converters.verify.source_trial import Input, SourceTrial, some_frames
from edgesdk.datasets import LabelledSet
from edgesdk.detector import Detector
from edgesdk.errors import DatasetError, VerificationError
from edgesdk.evaluation import evaluate
from edgesdk.evaluation.counting import labels_for, over_thresholds, under_names
from edgesdk.evaluation.scores import MAP_CONF, POOR_RECALL, Evaluation, Results, inspect_images
from edgesdk.heads.maps import MapHead
from edgesdk.heads.rules import override_rules

logger = logging.getLogger(__name__)

_SCORED_FRAMES = 256
_SCREENED_FRAMES, _COMPARED_FRAMES, _FINALISTS = 8, 48, 3
# Far better is both. The wrong order of channels alone may cost less, and so may chance.
_FAR_FACTOR, _FAR_GAIN = 1.3, 0.1
_USUAL_SCALES = (
    PixelFormat(),
    PixelFormat(input_range=255),
    IMAGENET,
    PixelFormat(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)),
    PixelFormat(input_range=255, mean=(123.675, 116.28, 103.53)),
)


def refuse(fault: str, insist: bool, findings: Findings) -> None:
    if not insist:
        raise VerificationError(f"{fault}\nNo bundle was written. To write it all the same, pass --insist.")
    findings.failed_on_labels = True
    findings.notes.append(f"The bundle failed on your labels, and was written only because of --insist. {fault}")
    logger.warning("%s", findings.notes[-1])


def check_accuracy(bundle: Bundle, labelled: LabelledSet, insist: bool, findings: Findings) -> Accuracy | None:
    """Refuses a bundle that misnames the labelled boxes, or finds next to none of them.

    A set with classes that the model lacks gives no accuracy, and is checked as far as it can be.
    """
    first, some = bundle.first_stage(), _some(labelled)
    results = _inspect(first, some)
    try:
        counted, has_its_classes = labels_for(bundle.manifest, some), True
    except DatasetError as error:
        findings.notes.append(f"The model's accuracy was not measured. {error}")
        logger.warning("%s", findings.notes[-1])
        known = labels_of_classes(some, first.manifest.names) or replace(some, has_classes=False)
        counted, has_its_classes = labels_for(first.manifest, known), False
    if not counted.has_boxes:
        findings.notes.append("The model's accuracy was not measured: the region and the rules leave no label.")
        logger.warning("%s", findings.notes[-1])
        return None
    score = evaluate(results.every, counted, conf=first.manifest.rules.conf, working=results.working)

    fault = _misnaming(first.manifest.names, "--names", results, some)
    if bundle.manifest.classifier and not fault:
        fault = _misnaming(bundle.manifest.final_names, "--classifier-names", _inspect(bundle, some), some)
    if fault := fault or (_poor_rejection if first.manifest.is_anomaly_model else _poor_recall)(score):
        refuse(fault, insist, findings)
    return Accuracy(score.map50, score.recall, score.images, score.boxes) if has_its_classes else None


def _some(labelled: LabelledSet) -> LabelledSet:
    return replace(labelled, samples=spread(labelled.samples, _SCORED_FRAMES))


def _inspect(bundle: Bundle, labelled: LabelledSet) -> Results:
    with Detector(bundle, device="CPU", precision="fp32") as detector:
        every, working = inspect_images(detector, labelled.samples)
        return Results(every, over_thresholds(working, detector.thresholds))


def _misnaming(names: Sequence[str], option: str, results: Results, labelled: LabelledSet) -> str | None:
    known = labels_of_classes(labelled, names)
    if known is None:
        return None
    return misnaming(gather_evidence(results.working, known, len(names)), names, range(len(names)), option)


def _poor_recall(score: Evaluation) -> str | None:
    if score.recall >= POOR_RECALL:
        return None
    finds = f"The model finds only {score.recall:.0%} of your {score.boxes} labelled boxes."
    if score.located >= max(POOR_RECALL, 2 * score.recall):
        return f"{finds} It locates {score.located:.0%}, but misnames them. Check the order of --names."
    return f"{finds} Check that the set is this model's, and check --names, --imgsz, --conf and the input's options."


def _poor_rejection(score: Evaluation) -> str | None:
    """An anomaly's region is seldom as tight as a label, so only whole parts count."""
    parts = score.parts
    if parts.bad_let_through <= (1 - POOR_RECALL) * parts.bad and parts.good_rejected <= (1 - POOR_RECALL) * parts.good:
        return None
    return f"On your labelled frames: {parts.describe()}. Check that the set shows this model's product, and --conf."


def better_input(trial: SourceTrial, labelled: LabelledSet) -> str | None:
    """Says so if the source model does far better on another of the usual inputs than on the one that was assumed."""
    logger.info("Trying other kinds of input on labelled frames.")
    manifest = trial.manifest
    conf = None if isinstance(manifest.head, MapHead) else MAP_CONF  # at which a whole map would be one region
    rules, known = override_rules(manifest.rules, conf=conf), labels_of_classes(labelled, manifest.names)

    def map50(given: Input, frames: int) -> float:
        some = some_frames(known or under_names(labelled, manifest.names, as_any_class=True), frames)
        results = trial.results(some, given, rules)
        return evaluate(results, some).map50

    assumed = manifest.geometry, manifest.pixels
    own = map50(assumed, _COMPARED_FRAMES)
    if (far := max(own * _FAR_FACTOR, own + _FAR_GAIN)) > 1:
        return None
    others = sorted(_other_inputs(*assumed), key=lambda other: -map50(other, _SCREENED_FRAMES))
    scores = {other: map50(other, _COMPARED_FRAMES) for other in others[:_FINALISTS]}
    if scores[best := max(scores, key=scores.__getitem__)] <= far:
        return None
    return (
        f"On your labelled frames this model scores mAP50 {own:.2f} with the input that was assumed "
        f"({describe_input(*assumed)}), and {scores[best]:.2f} with another ({describe_input(*best)}). "
        f"Check how it was trained. For that other input, pass: {_options(*best)}"
    )


def _other_inputs(geometry: Geometry, pixels: PixelFormat) -> Iterator[Input]:
    for scale in _USUAL_SCALES:
        # In BGR the mean and the deviation are in that order too.
        for other in (scale, PixelFormat("bgr", scale.input_range, scale.mean[::-1], scale.std[::-1])):
            if other != pixels:
                yield geometry, other
    for resize in get_args(Resize):
        if resize != geometry.resize:
            yield msgspec.structs.replace(geometry, resize=resize), pixels
    yield msgspec.structs.replace(geometry, antialias=not geometry.antialias), pixels


def _options(geometry: Geometry, pixels: PixelFormat) -> str:
    mean, std = (" ".join(f"{value:g}" for value in values) for values in (pixels.mean, pixels.std))
    scale = f"--input-range {pixels.input_range:g} --mean {mean} --std {std}"
    antialias = "--antialias" if geometry.antialias else "--no-antialias"
    return f"--resize {geometry.resize} {antialias} --channels {pixels.channels} {scale}"
