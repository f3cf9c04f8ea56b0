"""Finding the INT8 graph for one target: calibrate, choose the layers that stay in float, and ask the gate."""

import functools
import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Gate, Pruning
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Precision
from edgesdk.converters.graph.cost import node_flops
from edgesdk.converters.graph.nodes import layer
from edgesdk.converters.int8.calibration import calibrate
from edgesdk.converters.int8.gate import check_enough_boxes, judge, lost_targets, worse_parts
from edgesdk.converters.int8.harm import HarmMeter
from edgesdk.converters.int8.mixing import Calibrated
from edgesdk.converters.int8.splits import Splits
from edgesdk.converters.int8.tensorrt_form import for_tensorrt
from edgesdk.converters.packing import add_graph, read_graph
from edgesdk.datasets import Sample
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import BackendError, SelfCheckError, VerificationError, install_command
from edgesdk.evaluation.counting import labels_for
from edgesdk.evaluation.curves import Scored, pseudo_labels
from edgesdk.evaluation.scores import Results, inspect_images
from edgesdk.evaluation.verify import SCORE_MARGIN, Changes, count_changes
from edgesdk.runtimes import Runtime, load_on_first_able
from edgesdk.system.arrays import Floats

logger = logging.getLogger(__name__)

# The shares of the layers that go back to float, in turn. Past the last there is no INT8 to speak of.
_FLOAT_SHARES = (0, 0.03, 0.06, 0.12, 0.25, 0.4, 0.55, 0.7, 0.85)
# Each further look at the gate's frames would make a pass more likely to be luck.
_MOST_ATTEMPTS = 2
# Harm is a squared error, so this halves the error of the graph that failed.
_HARM_OF_SECOND_ATTEMPT = 0.25


class Budget(NamedTuple):
    max_drop: float
    seconds: float


class Target(NamedTuple):
    name: str
    variant: str
    """The back end whose name its graph is stored under."""
    symmetric: bool


CPUS = Target("CPUs", "openvino", symmetric=False)
TENSORRT = Target("TensorRT", "onnxruntime", symmetric=True)

FurtherGate = Callable[[Bundle, Target], list[str]]
"""Gives its failures for a graph that has passed the INT8 gate."""


class Search:
    def __init__(
        self, bundle: Bundle, splits: Splits, budget: Budget, pruning: Pruning | None, further: FurtherGate | None
    ) -> None:
        self._bundle, self._splits, self._budget = bundle, splits, budget
        self._pruning, self._further = pruning, further
        self._deadline = time.monotonic() + budget.seconds
        self._calibrations: dict[Target, Calibrated] = {}
        manifest = bundle.first_stage().manifest
        self._conf = manifest.thresholds
        self._margin = None if splits.labelled else SCORE_MARGIN["int8"]
        self._in_float, self._float_results = self._run_in_float()
        self._tuning = [*splits.search, *splits.calibration]
        every, working = self._results(bundle, CPUS, "fp32", self._tuning)
        own_boxes = pseudo_labels(self._tuning, every, manifest.names, self._conf, SCORE_MARGIN["int8"])
        self._to_agree_with, self._tuning_results = Scored(every, working, own_boxes, self._conf), working

    def run(self, bundle: Bundle, target: Target, backends: tuple[str, ...]) -> tuple[Bundle, Gate]:
        """The gate's frames judge at most two graphs, which other frames have chosen."""
        calibrated = self._calibrated(target)
        counts = dict.fromkeys(math.ceil(share * len(calibrated.layers)) for share in _FLOAT_SHARES)
        possible = [count for count in counts if count < len(calibrated.layers)]
        failure, attempts, most_harm = "the model has no layer to quantise", 0, math.inf
        for count in possible:
            floats = [name for name in self._by_harm if name in calibrated.layers][:count] if count else []
            int8_layers = set(calibrated.layers) - set(floats)
            model = calibrated.with_int8(int8_layers)
            if target.symmetric:
                guarded = bundle.graph(DETECTOR, "fp16", "")
                model = for_tensorrt(model, calibrated.float_nodes, read_graph(bundle, guarded) if guarded else None)
            candidate = add_graph(bundle, self._graph_name(target), "int8", model, backends)
            try:
                failure = self._disagreement(candidate, target, is_lenient=self._margin is None and not attempts)
                is_promising = not failure and (not attempts or self._harm(int8_layers) <= most_harm)
                if is_promising or count == possible[-1]:
                    attempts += 1
                    candidate, gate = self._ask_gate(candidate, target)
                    if not gate.failures:
                        logger.info("INT8 for %s with %d layers in float passes the gate.", target.name, count)
                        return candidate, self._described(gate, target, attempts, floats)
                    failure = "; ".join(gate.failures)
                    most_harm = _HARM_OF_SECOND_ATTEMPT * self._harm(int8_layers)
            except SelfCheckError:
                failure = "its outputs are too unstable to pass the self-check"
            failure = failure or "it is too close to the graph that failed the gate"
            logger.info("INT8 for %s with %d layers in float is skipped: %s.", target.name, count, failure)
            if attempts == _MOST_ATTEMPTS or count == possible[-1]:
                failure = f"with {count} of {len(calibrated.layers)} layers in float, {failure}"
                break
            self._check_time(f"for the last graph, {failure}")
        raise VerificationError(
            f"It fails the gate: {failure}. Check that the calibration frames are like the others, raise --max-drop, "
            "or stay with FP32 or FP16."
        )

    def _ask_gate(self, bundle: Bundle, target: Target) -> tuple[Bundle, Gate]:
        """The thresholds never move to help it. The bundle comes back with the share of boxes that INT8 changed."""
        before = self._in_float
        results = self._results(bundle, target, "int8", before.labelled.samples)
        after = Scored(*results, before.labelled, self._conf)
        gate = judge(before, after, self._budget.max_drop, self._margin, self._pruning)
        if self._splits.labelled and bundle.manifest.classifier is None:  # the targets are for both stages together
            gate.failures.extend(lost_targets(before, after, bundle.manifest.targets))
        if not self._splits.labelled and bundle.manifest.is_anomaly_model:  # it has learnt which parts are good
            gate.failures.extend(worse_parts(before, after, self._budget.max_drop))
        if self._further and not gate.failures:
            gate.failures.extend(self._further(bundle, target))
        changes = _changes(self._float_results, results.working, self._conf)
        share = min(max(changes.lost, changes.invented) / max(changes.boxes, 1), 1)
        return bundle.with_manifest(int8_changes=max(share, bundle.manifest.int8_changes)), gate

    def _run_in_float(self) -> tuple[Scored, list[Detections]]:
        bundle, files = self._bundle, self._splits.gate
        labelled = self._splits.labelled and labels_for(bundle.manifest, self._splits.labelled)
        if labelled:
            check_enough_boxes(labelled, self._budget.max_drop)
        logger.info("Running the float model on the gate's %d frames.", len(files))
        every, working = self._results(bundle, CPUS, "fp32", labelled.samples if labelled else files)
        if not labelled:
            labelled = pseudo_labels(files, every, bundle.manifest.names, self._conf, SCORE_MARGIN["int8"])
            check_enough_boxes(labelled, self._budget.max_drop)
        return Scored(every, working, labelled, self._conf), working

    def _disagreement(self, candidate: Bundle, target: Target, is_lenient: bool) -> str:
        """How it misses the budget against the float model's own boxes, on frames that the gate never sees.

        Against labels, a box that INT8 gains makes up for one that it loses. So a lenient check counts only the
        difference, and only as far as chance does not explain it.
        """
        expected = self._to_agree_with
        every, working = self._results(candidate, target, "int8", expected.labelled.samples)
        if not (boxes := int(expected.boxes[0].sum())):
            return ""
        own = judge(expected, Scored(every, working, expected.labelled, self._conf), 1, SCORE_MARGIN["int8"])
        falls = own.map50.fall, own.recall.fall
        if is_lenient:
            falls = own.map50.low, own.recall.low - _changes(self._tuning_results, working, self._conf).invented / boxes
        # With few boxes, one of them would weigh more than the budget.
        if max(falls) <= max(self._budget.max_drop, 2 / boxes):
            return ""
        return f"against the float model's boxes, mAP50 is {own.map50.after:.3f} and recall {own.recall.after:.3f}"

    @functools.cached_property
    def _harm(self) -> HarmMeter:
        """On the whole graph: the trunk's layers are among its layers."""
        return HarmMeter(self._calibrated(TENSORRT), self._bundle.manifest, self._splits.search)

    def _graph_name(self, target: Target) -> str:
        return TRUNK if self._bundle.manifest.sparse and not target.symmetric else DETECTOR

    def _calibrated(self, target: Target) -> Calibrated:
        if target not in self._calibrations:
            logger.info("Calibrating for %s on %d frames.", target.name, len(self._splits.calibration))
            manifest = self._bundle.manifest
            model = read_graph(self._bundle, self._bundle.graph(self._graph_name(target), "fp32", target.variant))
            # Logits that are no output of the head repeat a part of their float branch, and must stay equal to that.
            outputs = manifest.head.outputs(manifest.geometry.size)
            repeated = [level.logits for level in manifest.sparse if level.logits and level.logits not in outputs]
            quantised = calibrate(
                model, self._splits.calibration, manifest, symmetric=target.symmetric, keep_float=repeated
            )
            self._calibrations[target] = Calibrated(model, quantised)
        return self._calibrations[target]

    @functools.cached_property
    def _by_harm(self) -> list[str]:
        """The layers, worst first, by what each does when it alone is in INT8."""
        layers, harm = self._calibrated(TENSORRT).layers, {}
        for done, name in enumerate(layers):
            self._check_time("the search for sensitive layers was not finished")
            if not done % 10:
                logger.info("Measuring the INT8 error of each layer: %d of %d.", done, len(layers))
            harm[name] = self._harm([name])
        return sorted(harm, key=harm.__getitem__, reverse=True)

    def _results(self, bundle: Bundle, target: Target, precision: Precision, files: Sequence[Path | Sample]) -> Results:
        with Detector(
            bundle.first_stage(), backend=backend_for(bundle, target, precision), precision=precision
        ) as detector:
            return inspect_images(detector, files)

    def _check_time(self, state: str) -> None:
        if time.monotonic() > self._deadline:
            raise VerificationError(
                f"No graph held the budget within {self._budget.seconds:g} s: {state}. "
                "Raise --time-limit or --max-drop, or stay with FP32 or FP16."
            )

    def _described(self, gate: Gate, target: Target, attempts: int, floats: Sequence[str]) -> Gate:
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


def _changes(before: Sequence[Detections], after: Sequence[Detections], thresholds: Floats) -> Changes:
    return count_changes(zip(before, after, strict=True), thresholds, SCORE_MARGIN["int8"])


def backend_for(bundle: Bundle, target: Target, precision: Precision) -> str:
    """A CPU's graph runs on the first back end that takes it, as on a device. No timing decides that here."""

    def load(runtime: Runtime) -> str:
        graph = runtime.main_graph(bundle, precision)
        if graph is None:
            raise BackendError(
                f"This INT8 graph needs OpenVINO, which is not installed. Run: {install_command('openvino')}"
            )
        runtime.load(bundle, graph.name, precision).close()
        return runtime.name

    return target.variant if target.symmetric else load_on_first_able("auto", "CPU", None, load)
