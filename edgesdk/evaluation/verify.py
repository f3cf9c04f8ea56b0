"""Holding a back end and precision against the bundle's FP32 graph, on real frames."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from edgesdk.bundle.manifest import Precision
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import OptionError
from edgesdk.evaluation.agreement import Cells, decode_cells, deviation, has_counterpart
from edgesdk.images.frame import FrameLike
from edgesdk.runtimes import installed_cpu_backends
from edgesdk.system.arrays import Floats

# A box this close to the threshold may fall on either side of it.
SCORE_MARGIN: dict[Precision, float] = {"fp32": 0.001, "fp16": 0.02, "int8": 0.05}
# The share of the other boxes that may be lost, and the share that may be invented.
BOX_BUDGET = 0.01


class DeviceCheck(Struct, frozen=True):
    passed: bool
    verdict: str
    backend: str
    precision: str
    reference_backend: str
    frames: int
    boxes: int
    """The reference's detections that clear the threshold by the margin."""
    lost: int
    invented: int
    box_error: float
    """The largest, in pixels of the network's input. Below FP32, only over the cells that pass the threshold."""
    score_error: float


def open_reference(detector: Detector) -> Detector:
    """The same bundle and settings in FP32 on the CPU, through another back end where there is one."""
    installed = reversed(installed_cpu_backends())  # ONNX Runtime first, which shares no code with the others
    backend = min(installed, key=lambda name: name == detector.backend, default=detector.backend)
    options: dict[str, Any] = {**detector.options, "backend": backend, "device": None, "precision": "fp32"}
    return Detector(detector.bundle, **options)


class Changes(NamedTuple):
    """Among the boxes that clear the threshold by a margin."""

    boxes: int
    lost: int
    invented: int


def count_changes(pairs: Iterable[tuple[Detections, Detections]], thresholds: Floats, margin: float) -> Changes:
    """Each pair is the reference's result for a frame and the other's."""

    def over(found: Detections, extra: float) -> Detections:
        return found[found.confidence > thresholds[found.class_id] + extra]

    boxes = lost = invented = 0
    for wanted, found in pairs:
        boxes += len(over(wanted, margin))
        lost += int(np.sum(~has_counterpart(over(wanted, margin), over(found, 0))))
        invented += int(np.sum(~has_counterpart(over(found, margin), over(wanted, 0))))
    return Changes(boxes, lost, invented)


def check_device(detector: Detector, frames: Iterable[FrameLike]) -> DeviceCheck:
    manifest, thresholds = detector.bundle.manifest, detector.thresholds
    exact = detector.precision == "fp32"
    deviations, pairs = [], []
    with open_reference(detector) as reference:
        for frame in map(detector.read, frames):
            expected, actual = (
                decode_cells(d.raw_outputs(frame), manifest.head, d.rules) for d in (reference, detector)
            )
            if not exact:  # the box of an empty cell means nothing, and may drift freely
                passing = (expected.scores > thresholds.min()).any(axis=1, keepdims=True)
                actual = Cells(np.where(passing, actual.boxes, expected.boxes), actual.scores)
            deviations.append(deviation(expected, actual))
            pairs.append((reference.predict(frame), detector.predict(frame)))
    if not pairs:
        raise OptionError("There are no frames to verify on.")

    boxes, lost, invented = changes = count_changes(pairs, thresholds, SCORE_MARGIN[detector.precision])
    if exact:
        passed = max(off.excess for off in deviations) <= 1
        verdict = f"every cell {'agrees' if passed else 'must agree'} within 0.1 px and 0.001"
    elif not boxes:
        passed, verdict = False, "these frames hold no clear detection to compare; add frames with defects"
    else:
        # INT8 moved some boxes at the gate too. As many again, give or take chance, are no fault of this device.
        usual = manifest.int8_changes * boxes if detector.precision == "int8" else 0
        allowed = int(BOX_BUDGET * boxes + usual + 2 * math.sqrt(usual))
        passed = max(lost, invented) <= allowed
        verdict = f"{lost} of {boxes} boxes lost and {invented} invented; {allowed} of each are allowed"
    where = (detector.backend, detector.precision, reference.backend)
    errors = (max(off.box for off in deviations), max(off.score for off in deviations))
    return DeviceCheck(passed, verdict, *where, len(pairs), *changes, *errors)
