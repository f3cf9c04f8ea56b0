"""Adding INT8 to a bundle: calibrate, judge, and return the most harmful layers to float until the budget holds."""

import functools
import importlib.util
import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Precision
from edgesdk.converters.findings import Gate
from edgesdk.converters.graph.cost import node_flops
from edgesdk.converters.graph.nodes import layer
from edgesdk.converters.inputs.samples import labels_for, spread, survey
from edgesdk.converters.int8.calibration import calibrate
from edgesdk.converters.int8.gate import Scored, check_enough_boxes, judge
from edgesdk.converters.int8.harm import rank_by_harm
from edgesdk.converters.int8.mixing import Calibrated
from edgesdk.converters.int8.splits import Splits
from edgesdk.converters.packing import add_graph, read_graph
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import BackendError, SelfCheckError, VerificationError
from edgesdk.evaluation.benchmark import time_each
from edgesdk.evaluation.curves import pseudo_labels
from edgesdk.evaluation.scores import Results, inspect_images
from edgesdk.evaluation.verify import SCORE_MARGIN, count_changes

logger = logging.getLogger(__name__)

MaxDrop = Annotated[float, msgspec.Meta(gt=0, le=1)]
# The shares of the layers that go back to float, in turn. Past the last there is no INT8 to speak of.
_FLOAT_SHARES = (0, 0.03, 0.06, 0.12, 0.25, 0.4, 0.55, 0.7, 0.85)


class Budget(NamedTuple):
    max_drop: float
    seconds: float


class _Target(NamedTuple):
    name: str
    judged_on: str
    symmetric: bool


_OPENVINO = _Target("OpenVINO", "openvino", symmetric=False)
_TENSORRT = _Target("TensorRT", "onnxruntime", symmetric=True)


def add_int8(bundle: Bundle, splits: Splits, budget: Budget) -> tuple[Bundle, list[Gate]]:
    """A second stage stays in float, and the gate judges the detector's boxes without it."""
    if not importlib.util.find_spec("openvino"):
        raise BackendError("INT8 is judged on OpenVINO, which is not installed. Run: pip install openvino")
    _check_alike(splits, bundle.manifest.geometry.bit_depth)
    search = _Search(bundle, splits, budget)
    gates = []
    for target in (_OPENVINO, _TENSORRT):
        bundle, gate = search.run(bundle, target)
        gates.append(gate)
    return bundle.with_manifest(precision="int8"), gates


def _check_alike(splits: Splits, bit_depth: int | None) -> None:
    """Ranges from dark or blank frames would clip real ones, in whichever layers the search left in INT8."""
    known, sample = survey(splits.calibration, bit_depth)[1], spread(splits.gate, 32)
    assert known is not None
    unlike = 0
    for own in filter(None, (survey([file], bit_depth)[1] for file in sample)):
        is_as_bright = known.brightness[0] / 2 <= own.brightness[0] <= (255 + known.brightness[1]) / 2
        unlike += not (is_as_bright and known.contrast[0] / 4 <= own.contrast[0] <= 4 * known.contrast[1])
    if unlike > len(sample) / 2:
        raise VerificationError(
            f"The calibration frames, such as {splits.calibration[0]}, are far from the others in brightness or "
            "contrast, so INT8 would clip real frames. No bundle was written. Give frames like those on the line."
        )


class _Search:
    def __init__(self, bundle: Bundle, splits: Splits, budget: Budget) -> None:
        self._bundle, self._splits, self._budget = bundle, splits, budget
        self._deadline = time.monotonic() + budget.seconds
        self._calibrations: dict[_Target, Calibrated] = {}
        manifest = bundle.manifest
        self._conf = manifest.rules.conf
        self._margin = None if splits.labelled else SCORE_MARGIN["int8"]
        labelled = splits.labelled and labels_for(manifest, splits.labelled)
        if labelled:
            check_enough_boxes(labelled, budget.max_drop)
        logger.info("Running the float model on the gate's %d frames.", len(splits.gate))
        every, working = self._results(bundle, "openvino", "fp32")
        if not labelled:
            labelled = pseudo_labels(splits.gate, every, manifest.names, self._conf, SCORE_MARGIN["int8"])
            check_enough_boxes(labelled, budget.max_drop)
        self._before, self._float_results = Scored(every, working, labelled, self._conf), working

    def run(self, bundle: Bundle, target: _Target) -> tuple[Bundle, Gate]:
        calibrated = self._calibrated(target)
        counts = dict.fromkeys(math.ceil(share * len(calibrated.layers)) for share in _FLOAT_SHARES)
        failure = "the model has no layer to quantise"
        for attempt, count in enumerate((count for count in counts if count < len(calibrated.layers)), 1):
            floats = [name for name in self._by_harm if name in calibrated.layers][:count] if count else []
            model = calibrated.with_int8(set(calibrated.layers) - set(floats))
            backends = () if target.symmetric else (target.judged_on,)
            candidate = add_graph(bundle, self._graph_name(target), "int8", model, backends)
            try:
                every, working = self._results(candidate, target.judged_on, "int8")
            except SelfCheckError:
                failure = "its outputs are too unstable to pass the self-check"
            else:
                after = Scored(every, working, self._before.labelled, self._conf)
                gate = judge(self._before, after, self._budget.max_drop, self._margin)
                if not gate.failures:
                    logger.info("%s INT8 with %d layers in float passes the gate.", target.name, count)
                    return self._with_changes(candidate, working), self._described(gate, target, attempt, floats)
                failure = "; ".join(gate.failures)
            logger.info("%s INT8 with %d layers in float fails: %s.", target.name, count, failure)
            self._check_time(f"the last graph failed because {failure}")
        raise VerificationError(
            f"INT8 for {target.name} fails the gate even with most layers in float: {failure}. No bundle was written. "
            "Check that the calibration frames are like the others, raise --max-drop, or stay with FP32 or FP16."
        )

    def _with_changes(self, bundle: Bundle, results: Sequence[Detections]) -> Bundle:
        thresholds = np.full(len(bundle.manifest.names), self._conf, np.float32)
        changes = count_changes(zip(self._float_results, results, strict=True), thresholds, SCORE_MARGIN["int8"])
        share = min(max(changes.lost, changes.invented) / max(changes.boxes, 1), 1)
        return bundle.with_manifest(int8_changes=max(share, bundle.manifest.int8_changes))

    def _graph_name(self, target: _Target) -> str:
        return TRUNK if self._bundle.manifest.sparse and not target.symmetric else DETECTOR

    def _calibrated(self, target: _Target) -> Calibrated:
        if target not in self._calibrations:
            logger.info("Calibrating for %s on %d frames.", target.name, len(self._splits.calibration))
            manifest = self._bundle.manifest
            model = read_graph(self._bundle, self._bundle.graph(self._graph_name(target), "fp32", target.judged_on))
            # A gate that is no output of the head repeats a part of its float branch, and must stay equal to that.
            outputs = manifest.head.outputs(manifest.geometry.size)
            gates = [level.gate for level in manifest.sparse if level.gate not in outputs]
            quantised = calibrate(
                model, self._splits.calibration, manifest.geometry, symmetric=target.symmetric, keep_float=gates
            )
            self._calibrations[target] = Calibrated(model, quantised)
        return self._calibrations[target]

    @functools.cached_property
    def _by_harm(self) -> list[str]:
        """Measured once, on the whole graph: the trunk's layers are among its layers."""
        calibrated = self._calibrated(_TENSORRT)

        def on_layer(done: int) -> None:
            self._check_time("the search for harmful layers was not finished")
            if not done % 10:
                logger.info("Measuring the harm of each layer: %d of %d.", done, len(calibrated.layers))

        return rank_by_harm(calibrated, self._bundle.manifest, self._splits.search, on_layer)

    def _results(self, bundle: Bundle, backend: str, precision: Precision) -> Results:
        with Detector(bundle.with_manifest(classifier=None), backend=backend, precision=precision) as detector:
            return inspect_images(detector, self._splits.gate)

    def _check_time(self, state: str) -> None:
        if time.monotonic() > self._deadline:
            raise VerificationError(
                f"No INT8 graph held the budget within {self._budget.seconds:g} s: {state}. No bundle was written. "
                "Raise --time-limit or --max-drop, or stay with FP32 or FP16."
            )

    def _described(self, gate: Gate, target: _Target, attempts: int, floats: Sequence[str]) -> Gate:
        calibrated = self._calibrated(target)
        nodes = calibrated.float_nodes
        in_int8 = sum(node_flops(nodes[name]) for name in calibrated.layers if name not in floats)
        return msgspec.structs.replace(
            gate,
            target=target.name,
            simulated=target.symmetric,
            attempts=attempts,
            float_layers=[layer(nodes[name]) for name in floats],
            int8_share=in_int8 / sum(map(node_flops, nodes.values())),
        )


def measure_speedup(bundle: Bundle, files: Sequence[Path]) -> float:
    """How many times faster INT8 is on this machine's CPU than FP32, on whichever back end would run that."""
    with (
        Detector(bundle, device="CPU", precision="fp32") as slow,
        Detector(bundle, backend="openvino", precision="int8") as fast,
    ):
        frames = [slow.read(file) for file in files]
        # A whole turn for each: the other's threads spin for a while after their last frame.
        turns = [[np.median(time_each(each, frames)[0]["total"]) for each in (slow, fast)] for _ in range(3)]
    return float(np.median([fp32_ms / int8_ms for fp32_ms, int8_ms in turns]))
