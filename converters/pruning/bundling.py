"""`convert --prune`: the smallest network that passes the gate, as an ordinary bundle."""

import copy
import dataclasses
import logging
import time
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace
from numpy.typing import NDArray

from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Accuracy, Findings, Pruning
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Manifest
from edgesdk.converters.graph.cost import count_cost
from edgesdk.converters.graph.models import values_of
from edgesdk.converters.heads.sparse_split import add_sparse_head
from edgesdk.converters.inputs.pixels import placed_pixels
from edgesdk.converters.inputs.samples import spread
from edgesdk.converters.int8.gate import check_enough_boxes
from edgesdk.converters.int8.search import CPUS, Budget, FurtherGate, Target
from edgesdk.converters.int8.splits import Splits
from edgesdk.converters.packing import add_graph, read_graph
from edgesdk.converters.pruning.descent import Descent, trained
from edgesdk.converters.pruning.judging import Judge
from edgesdk.converters.pruning.pruner import Candidate, Pruner
from edgesdk.datasets import Sample
from edgesdk.errors import DatasetError, SelfCheckError, UnsupportedGraphError, VerificationError
from edgesdk.evaluation.fingerprints import fingerprints
from edgesdk.images.frame import as_frame
from edgesdk.inference.views import Views

logger = logging.getLogger(__name__)

Finish = Callable[[Bundle, Findings, FurtherGate | None], Bundle]
"""Adds the other precisions to a bundle in FP32, and what it measures to the findings."""

_LEARNING_BYTES = 2**30
# One check of a candidate may take this many FLOPs of the whole model, within these counts of frames.
_CHOOSING_FLOPS, _CHOOSING_FRAMES = 1e12, (100, 400)
_CHANGED_FOR_CHOOSING, _CHANGED_FOR_GATE = 30, 100
# The share of the budget that a network may use on the frames that choose. Chance and INT8 need the rest.
_HEADROOM = 0.7
# The share of the time that is kept for a second attempt at the gate.
_RESERVE = 0.15
# After a pass, the second network is tried only if it could be this much faster.
_WORTH_ANOTHER = 1.15


class NotPruned(Exception):
    """Its message says why."""


def pruned_bundle(whole: Bundle, splits: Splits, budget: Budget, findings: Findings, finish: Finish) -> Bundle:
    """The finished bundle, whose report holds the findings. If nothing passes it is the whole model, with a note."""
    try:
        return _Search(whole, splits, budget).run(findings, finish)
    except NotPruned as error:
        findings.notes.append(f"The model was not pruned, so this bundle holds the whole model. {error}")
        logger.warning("%s", findings.notes[-1])
    return finish(whole, findings, None)


class _Search:
    def __init__(self, whole: Bundle, splits: Splits, budget: Budget) -> None:
        self._whole, self._budget, manifest = whole, budget, whole.manifest
        source = read_graph(whole, whole.graph(DETECTOR, "fp32", ""))
        self._gate = Judge(whole, [Sample(file) for file in splits.gate], splits.labelled, _CHANGED_FOR_GATE)
        check_enough_boxes(self._gate.labelled, budget.max_drop, "pruning")
        self._deadline = time.monotonic() + budget.seconds

        count = min(int(np.clip(_CHOOSING_FLOPS / manifest.cost.flops, *_CHOOSING_FRAMES)), len(splits.spare) // 3)
        self._choosing, learning = splits.spare[:count], splits.spare[count:]
        pixels, self._learning = _network_inputs(learning, manifest)
        sparse = values_of(source).keys() - values_of(_run_on_cpus(whole)).keys()
        try:
            self._pruner = Pruner(source, manifest.head, pixels, manifest.geometry.pad_value, sparse)
        except UnsupportedGraphError as error:
            raise NotPruned(str(error)) from error
        labelled = splits.labelled if any(sample.labels for sample in self._choosing) else None
        labelled = labelled and dataclasses.replace(labelled, samples=self._choosing)
        self._chooser = Judge(whole, self._choosing, labelled, _CHANGED_FOR_CHOOSING)
        if not self._chooser.labelled.has_boxes:
            raise DatasetError(
                f"The model finds no defect in the {count} frames that choose the pruned network, such as "
                f"{self._choosing[0].image}. Give more frames with defects in --data."
            )

    def run(self, findings: Findings, finish: Finish) -> Bundle:
        """The gate's frames judge at most two networks, which other frames have chosen."""
        seconds = self._deadline - time.monotonic() - _RESERVE * self._budget.seconds
        held = Descent(self._pruner, self._holds, seconds).run()
        if not held:
            raise NotPruned(
                f"No smaller network held the budget of {self._budget.max_drop:g} within {self._budget.seconds:g} s. "
                "Raise --time-limit or --max-drop, give more frames, or use a GPU."
            )
        seconds_left = self._deadline - time.monotonic()
        # Clearly wider, so that a pass is no luck.
        first, second = held[-1], ([each for each in held if each.gain <= held[-1].gain ** 0.8] or held[:1])[-1]
        passed: list[tuple[float, Bundle]] = []
        for attempt, candidate in enumerate((first, second), 1):
            if attempt > 1 and seconds_left >= 1:
                candidate = trained(self._pruner, candidate, seconds_left)
            elif attempt > 1 and second is first:
                break
            try:
                bundle = self._attempt(candidate, attempt, findings, finish)
            except VerificationError as error:
                failure = f"With {candidate.gain:.1f} times less work, it fails the gate: {error}"
                logger.info("%s", failure)
                continue
            passed.append((_time_against_int8(bundle) / candidate.gain, bundle))
            # A network that needs many float layers is slower than a wider one that needs none.
            if second is first or not bundle.manifest.report.int8 or passed[0][0] * second.gain < _WORTH_ANOTHER:
                break
        if not passed:
            raise NotPruned(failure)
        return min(passed, key=lambda each: each[0])[1]

    def _holds(self, candidate: Candidate) -> bool:
        try:
            used, worst, gate = self._chooser.strain(self._with_network(candidate.model), self._budget.max_drop)
        except SelfCheckError:
            return False
        figures = ", ".join(f"{name} {drop.before:.3f} to {drop.after:.3f}" for name, drop in gate.drops.items())
        verdict = "It holds the budget" if used <= _HEADROOM else f"It loses too much in {worst}"
        logger.info("With %.1f times less work: %s. %s.", candidate.gain, figures, verdict)
        return used <= _HEADROOM

    def _attempt(self, candidate: Candidate, attempt: int, findings: Findings, finish: Finish) -> Bundle:
        logger.info("Asking the gate about the network with %.1f times less work.", candidate.gain)
        bundle, manifest = self._with_network(candidate.model), self._whole.manifest
        if manifest.sparse:
            bundle = add_sparse_head(bundle, candidate.model)
        used = fingerprints([each.image for each in (*self._learning, *self._choosing)], manifest.settings.bit_depth)
        bundle = bundle.with_manifest(sign_off=replace(manifest.sign_off, pruning_frames=tuple(sorted(set(used)))))
        findings = copy.deepcopy(findings)
        findings.trade_off = None  # those were the source's errors
        findings.pruning = pruning = Pruning(
            flops=(manifest.cost.flops, bundle.manifest.cost.flops),
            cpu_flops=(count_cost(_run_on_cpus(self._whole)).flops, count_cost(_run_on_cpus(bundle)).flops),
            learning_frames=len(self._learning),
            choosing_frames=len(self._choosing),
            distilled_seconds=round(candidate.distilled),
            attempts=attempt,
        )

        def ask_gate(bundle: Bundle, target: Target | None) -> list[str]:
            verdict = self._gate.decide(bundle, target, self._budget.max_drop)
            if not verdict.plain.failures:
                pruning.gates.append(verdict)
            return verdict.plain.failures

        if failures := ask_gate(bundle, None):
            raise VerificationError(f"in FP32, {'; '.join(failures)}.")
        if findings.accuracy:
            gate = pruning.gates[0].plain
            findings.accuracy = Accuracy(gate.map50.after, gate.recall.after, gate.frames, gate.boxes)
        return finish(bundle, findings, ask_gate).with_manifest(report=findings)

    def _with_network(self, model: ir.Model) -> Bundle:
        """The bundle with this detector in place of its own, and with no sparse head."""
        bundle = self._whole.without_graphs(lambda graph: graph.name == DETECTOR or bool(graph.backends))
        return add_graph(bundle.with_manifest(sparse=(), cost=count_cost(model)), DETECTOR, "fp32", model)


def _time_against_int8(bundle: Bundle) -> float:
    """On a CPU, against the same network with every layer in INT8. A float layer takes twice as long."""
    return 2 - sum(gate.int8_share for gate in bundle.manifest.report.int8 if gate.target == CPUS.name)


def _run_on_cpus(bundle: Bundle) -> ir.Model:
    """The graph that a CPU runs for every frame."""
    return read_graph(bundle, bundle.graph(TRUNK if bundle.manifest.sparse else DETECTOR, "fp32", CPUS.variant))


def _network_inputs(samples: Sequence[Sample], manifest: Manifest) -> tuple[NDArray[np.uint8], Sequence[Sample]]:
    """What the network sees of as many frames and tiles as fit the memory, and those frames."""
    geometry, views, random = manifest.geometry, Views(manifest), np.random.default_rng(0)
    most = _LEARNING_BYTES // (3 * geometry.width * geometry.height)
    samples, pictures = spread(samples, most), []
    for sample in samples:
        passes = views.passes(as_frame(sample.image, bit_depth=manifest.settings.bit_depth))
        for index in random.permutation(len(passes))[: most // len(samples)].tolist():
            frame, placement = passes[index]
            pictures.append(placed_pixels(frame, placement, geometry))
    return np.concatenate(pictures), samples
