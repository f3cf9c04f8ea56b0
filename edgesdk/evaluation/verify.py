"""Comparing a back end and precision with the bundle's FP32 graph, on real frames."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from edgesdk.bundle.manifest import TRUNK, Precision
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import BackendError, OptionError
from edgesdk.evaluation.agreement import (
    BOX_TOLERANCE,
    EXTRAS_TOLERANCE,
    SCORE_TOLERANCE,
    Deviation,
    decode_cells,
    deviation,
    has_counterpart,
    paired_cells,
)
from edgesdk.heads.base import CANDIDATE_COLUMNS
from edgesdk.images.frame import Frame, FrameLike
from edgesdk.inference.inspector import Inspector
from edgesdk.runtimes import installed_cpu_backends
from edgesdk.system.arrays import Floats

# A box this close to the threshold may fall on either side of it.
SCORE_MARGIN: dict[Precision, float] = {"fp32": 0.001, "fp16": 0.02, "int8": 0.05}
# The share of the other boxes that may be lost, and the share that may be invented.
BOX_BUDGET = 0.01
_FEW_CELLS = 8
_TIED_SHARE = 0.02
_TIE = 1e-4


class DeviceCheck(Struct, frozen=True):
    passed: bool
    verdict: str
    backend: str
    precision: str
    reference_backend: str
    independent: bool
    """False if the reference had to run on the same back end and device, in the same precision."""
    frames: int
    boxes: int
    """The reference's detections that clear the threshold by the margin."""
    lost: int
    invented: int
    box_error: float
    """The largest of any cell, in pixels of the network's input. Below FP32, only of those over the threshold."""
    score_error: float


def open_reference(detector: Detector) -> Detector:
    """The same bundle and settings in FP32 on the CPU, through another back end where there is one.

    It runs the whole detector graph, so that it shares no fault with a sparse head.
    """
    able = [*reversed(installed_cpu_backends()), "native"]  # ONNX Runtime first, which shares no code with the others
    *others, last = sorted(able, key=lambda name: name == detector.backend)
    graphs = tuple(graph for graph in detector.bundle.manifest.graphs if graph.name != TRUNK)
    bundle = detector.bundle.with_manifest(graphs=graphs)
    options: dict[str, Any] = {**detector.options, "device": None, "precision": "fp32"}
    del options["backend"]
    for backend in others:
        with contextlib.suppress(BackendError):
            return Detector(bundle, backend=backend, **options)
    return Detector(bundle, backend=last, **options)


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


def _compare_passes(reference: Inspector, inspector: Inspector, frame: Frame) -> Iterator[tuple[Deviation, int]]:
    """For each tile and each set-up that may run it, the error of its cells.

    In FP32, also how many of the boxes that `predict` works with differ from those cells.
    """
    manifest, call = inspector.bundle.manifest, inspector.call({})
    head, rules, conf = manifest.head, call.rules, call.rules.conf
    ends = np.cumsum(head.cell_counts(manifest.geometry.size))
    for view in inspector.views.passes(frame):
        wanted = reference.network.raw_outputs(*view)
        expected = decode_cells(wanted, head, rules)
        # Boxes are computed only for the cells that pass, so some of each level must pass, even on a clean part.
        best = (np.sort(scores)[-_FEW_CELLS:][0] for scores in np.split(expected.scores.max(axis=1), ends[:-1]))
        lowered = {min(conf, float(score) * (1 - 3 * _TIE)) for score in best}
        for network in dict.fromkeys((inspector.network, inspector.bulk_network())):
            outputs = network.raw_outputs(*view)
            actual, different = paired_cells(wanted, outputs, head, rules)[1], 0
            for threshold in {conf, *lowered} if inspector.precision == "fp32" else ():
                thresholds = np.full(head.num_classes, threshold, np.float32)
                found = network.candidates(*view, call._replace(thresholds=thresholds))
                different += _count_unmatched(head.decode(outputs, rules, thresholds), found, threshold)
            # The box of an empty cell means nothing, and may drift freely. An empty query may be another one.
            passing = (expected.scores > conf).any(axis=1, keepdims=True)
            if inspector.precision != "fp32" or not head.keeps_order:
                actual = actual._replace(boxes=np.where(passing, actual.boxes, expected.boxes))
            if not head.keeps_order:
                actual = actual._replace(scores=np.where(passing, actual.scores, expected.scores))
            yield deviation(expected, actual), different


def _count_unmatched(first: Floats, second: Floats, threshold: float) -> int:
    """The candidates of either that the other lacks. Before NMS, only a tie with the threshold excuses one."""
    if np.array_equal(first, second):  # a map may have a great many
        return 0
    extras = first[:, CANDIDATE_COLUMNS:]
    for_extras = [EXTRAS_TOLERANCE * np.abs(extras).max(initial=1)] * extras.shape[1]
    tolerances, count = np.array([BOX_TOLERANCE] * 4 + [SCORE_TOLERANCE, np.inf, *for_extras]), 0
    for rows, others in ((first, second), (second, first)):
        rows, others = rows[rows[:, 4] > threshold * (1 + _TIE)], others[others[:, 0].argsort()]
        spans = np.searchsorted(others[:, 0], rows[:, :1] + np.array([-1, 1]) * BOX_TOLERANCE)
        for row, (start, end) in zip(rows, spans, strict=True):
            count += not (np.abs(others[start:end] - row) <= tolerances).all(axis=1).any()
    return count


def check_device(
    detector: Detector, frames: Iterable[FrameLike], step: Callable[[], None] = lambda: None
) -> DeviceCheck:
    """`step` is called after each frame."""
    manifest, thresholds = detector.bundle.manifest, detector.thresholds
    deviations, different, pairs, bulk_pairs = [], 0, [], []
    with open_reference(detector) as reference, reference.lend() as whole, detector.lend() as own:
        for frame in map(detector.read, frames):
            for off, count in _compare_passes(whole, own, frame):
                deviations.append(off)
                different += count
            wanted = reference.predict(frame)
            pairs.append((wanted, detector.predict(frame)))
            bulk_pairs.append((wanted, detector.predict(frame, bulk=True)))
            step()
    if not pairs:
        raise OptionError("There are no frames to verify on.")

    counts = (count_changes(each, thresholds, SCORE_MARGIN[detector.precision]) for each in (pairs, bulk_pairs))
    changes = max(counts, key=lambda each: max(each.lost, each.invented))
    passed, verdict = _judge_boxes(detector, changes)
    if detector.precision == "fp32":
        strays = sum(off.excess > 1 for off in deviations)
        # A tie for a DETR's last query changes the others a little, through attention.
        if strays > (0 if manifest.head.keeps_order else _TIED_SHARE * len(deviations)):
            passed, verdict = False, "every cell must agree within 0.1 px and 0.001"
        elif different:
            passed = False
            verdict = f"the cells agree, but {different} of the boxes that predict takes from them differ"
        elif passed:
            ties = f", but for ties between queries in {strays} of {len(deviations)} runs" if strays else ""
            verdict = f"every cell agrees within 0.1 px and 0.001{ties}; {verdict}"
    independent = (detector.backend, detector.device, detector.precision) != (reference.backend, "CPU", "fp32")
    if passed and not independent:
        verdict += ". No other back end runs it here, so only the bundle's probe has checked this one's arithmetic"
    where = (detector.backend, detector.precision, reference.backend, independent)
    errors = (max(off.box for off in deviations), max(off.score for off in deviations))
    return DeviceCheck(passed, verdict, *where, len(pairs), *changes, *errors)


def _judge_boxes(detector: Detector, changes: Changes) -> tuple[bool, str]:
    """Even in FP32 a few may differ, through ties in NMS and at seams."""
    manifest, (boxes, lost, invented) = detector.bundle.manifest, changes
    # INT8 moved some boxes at the gate too. As many again, give or take chance, are no fault of this device.
    usual = manifest.int8_changes * boxes if detector.precision == "int8" else 0
    allowed = int(BOX_BUDGET * boxes + usual + 2 * math.sqrt(usual))
    passed = max(lost, invented) <= allowed
    if not passed or boxes > allowed:
        return passed, f"{lost} of {boxes} boxes lost and {invented} extra ones found; {allowed} of each are allowed"
    # Losing every box would have passed too. Only cells can then be proof, and a DETR's empty ones are not compared.
    if detector.precision == "fp32" and manifest.head.keeps_order:
        return True, "these frames hold no clear detection, so no final box was compared"
    return False, "these frames hold too few clear detections to compare; add frames with defects"
