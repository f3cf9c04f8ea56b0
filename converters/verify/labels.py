"""Checking a conversion against labels. A bundle can equal its source and still be fed the wrong pixels."""

import logging
from collections.abc import Iterator
from typing import get_args

import msgspec
import numpy as np
import onnx_ir as ir

from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Accuracy
from edgesdk.bundle.manifest import Geometry, Manifest, PixelFormat, Resize
from edgesdk.bundle.summary import describe_input
from edgesdk.converters.graph.nodes import dims
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.heads.source_output import DecodedLayout
from edgesdk.converters.importers.families import IMAGENET
from edgesdk.converters.inputs.pixels import letterboxed, source_tensor
from edgesdk.converters.inputs.samples import spread
from edgesdk.datasets import LabelledSet
from edgesdk.detector import Detector
from edgesdk.errors import VerificationError
from edgesdk.evaluation import evaluate, evaluate_detector
from edgesdk.evaluation.scores import MAP_CONF, POOR_RECALL
from edgesdk.heads.rules import override_rules
from edgesdk.images.frame import as_frame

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

_Input = tuple[Geometry, PixelFormat]


def measure_accuracy(bundle: Bundle, labelled: LabelledSet, notes: list[str]) -> Accuracy:
    with Detector(bundle.first_stage(), device="CPU", precision="fp32") as detector:
        score = evaluate_detector(detector, _some(labelled, _SCORED_FRAMES))
    if score.recall < POOR_RECALL:
        notes.append(
            f"The model finds only {score.recall:.0%} of your labelled boxes. Check the order of the class names, "
            "--imgsz, and the input that it was trained on."
        )
        logger.warning("%s", notes[-1])
    return Accuracy(score.map50, score.recall, score.images, score.boxes)


def check_input(whole: ir.Model, layout: DecodedLayout, manifest: Manifest, labelled: LabelledSet) -> None:
    """Raise if the source model does far better on another of the usual inputs than on the one that was assumed."""
    logger.info("Trying other kinds of input on labelled frames.")
    run, channels = Reference(whole, optimize=True), dims(whole.graph.inputs[0])[1]
    rules = override_rules(manifest.rules, conf=MAP_CONF)
    labelled = LabelledSet(labelled.names, [sample for sample in labelled.samples if sample.labels])

    def map50(given: _Input, frames: int) -> float:
        some, results = _some(labelled, frames), []
        for sample in some.samples:
            pixels, placement = letterboxed(as_frame(sample.image, bit_depth=manifest.settings.bit_depth), given[0])
            outputs = [np.nan_to_num(each) for each in run(source_tensor(pixels, channels, given[1])).values()]
            with np.errstate(all="ignore"):
                results.append(layout.detections(outputs, placement, manifest, rules))
        return evaluate(results, some).map50

    assumed = manifest.geometry, manifest.pixels
    own = map50(assumed, _COMPARED_FRAMES)
    if (far := max(own * _FAR_FACTOR, own + _FAR_GAIN)) > 1:
        return
    others = sorted(_other_inputs(*assumed), key=lambda other: -map50(other, _SCREENED_FRAMES))
    scores = {other: map50(other, _COMPARED_FRAMES) for other in others[:_FINALISTS]}
    if scores[best := max(scores, key=scores.__getitem__)] > far:
        raise VerificationError(
            f"On your labelled frames this model scores mAP50 {own:.2f} with the input that was assumed "
            f"({describe_input(*assumed)}), and {scores[best]:.2f} with another ({describe_input(*best)}). "
            f"Check how it was trained. For that other input, pass: {_options(*best)}"
        )


def _some(labelled: LabelledSet, count: int) -> LabelledSet:
    return LabelledSet(labelled.names, spread(labelled.samples, count))


def _other_inputs(geometry: Geometry, pixels: PixelFormat) -> Iterator[_Input]:
    for scale in _USUAL_SCALES:
        # In BGR the mean and the deviation are in that order too.
        for other in (scale, PixelFormat("bgr", scale.input_range, scale.mean[::-1], scale.std[::-1])):
            yield from [(geometry, other)] * (other != pixels)
    for resize in get_args(Resize):
        yield from [(msgspec.structs.replace(geometry, resize=resize), pixels)] * (resize != geometry.resize)


def _options(geometry: Geometry, pixels: PixelFormat) -> str:
    mean, std = (" ".join(f"{value:g}" for value in values) for values in (pixels.mean, pixels.std))
    scale = f"--input-range {pixels.input_range:g} --mean {mean} --std {std}"
    return f"--resize {geometry.resize} --channels {pixels.channels} {scale}"
