"""Adding the FP16 form of each graph to a bundle."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Findings
from edgesdk.bundle.manifest import DETECTOR, Graph, Manifest
from edgesdk.bundle.probe import TOLERANCE, probe_errors, probe_input
from edgesdk.converters.classifier import sample_crops
from edgesdk.converters.fp16.guard import Judge, Outputs, guard
from edgesdk.converters.fp16.rounding import with_true_rounding
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.heads.sampling import add_gather_form
from edgesdk.converters.inputs.pixels import frame_pixels
from edgesdk.converters.packing import add_graph, read_graph
from edgesdk.errors import ConversionError, VerificationError
from edgesdk.evaluation.agreement import outline_changes, paired_cells
from edgesdk.evaluation.verify import BOX_BUDGET, SCORE_MARGIN
from edgesdk.heads.grid import GridHead
from edgesdk.inference.second_stage import LOGITS, softmax
from edgesdk.system.arrays import Array

logger = logging.getLogger(__name__)

_MARGIN = SCORE_MARGIN["fp16"]
# The share of its longer side by which a box's edge may move.
_BOX_DRIFT = 0.05
# Of an angle, in radians, or of a mask, as a share of it.
_OUTLINE_DRIFT = 0.1
_ROUNDING_HEADROOM, _LEAST_TOLERANCE = 3, 0.005


def add_fp16(bundle: Bundle, files: Sequence[Path], findings: Findings, *, required: bool) -> Bundle:
    """All of the bundle's graphs in guarded FP16, or else none of them and a note that says why."""
    logger.info("Checking which layers can run in FP16.")
    result, reports = bundle, []
    try:
        for graph in bundle.manifest.graphs:
            if graph.precision == "fp32" and not graph.backends:
                half, report = guard(
                    graph.name,
                    read_graph(bundle, graph),
                    *_trial(bundle, graph, files),
                    decodes=graph.name == DETECTOR and not isinstance(bundle.manifest.head, GridHead),
                    unordered=graph.unordered,
                )
                result = add_graph(result, graph.name, "fp16", half)
                reports.append(report)
    except ConversionError as error:
        if required:
            raise VerificationError(f"{error} Convert without --precision fp16, and run it in FP32.") from error
        findings.notes.append(f"The bundle has no FP16 graph, so GPUs must run it in FP32. {error}")
        logger.warning("%s", findings.notes[-1])
        return bundle
    findings.fp16 = reports
    result = add_gather_form(_with_strict_probe(result), "fp16", findings.notes)
    return result.with_manifest(precision="fp16") if required else result


def _with_strict_probe(bundle: Bundle) -> Bundle:
    """Wrong sampling moves a DETR's outputs less than FP16's usual tolerance, so it gets one from its own rounding."""
    graph = bundle.graph(DETECTOR, "fp16", backend="")
    half = read_graph(bundle, graph)
    if graph is None or not any(node.op_type == "GridSample" for node in half.graph):
        return bundle
    recorded, rounding = bundle.files[graph.probe_file], 0.0
    for half_sums in (False, True):
        outputs = Reference(with_true_rounding(half, half_sums=half_sums))(probe_input(graph))
        rounding = max(rounding, *probe_errors(graph, outputs, recorded).values())
    # Rounded, so that the last digits of one machine's sums do not change the bundle.
    tolerance = min(max(round(_ROUNDING_HEADROOM * rounding, 3), _LEAST_TOLERANCE), TOLERANCE["fp16"])
    strict = msgspec.structs.replace(graph, tolerance=tolerance)
    return bundle.with_manifest(graphs=tuple(strict if each == graph else each for each in bundle.manifest.graphs))


def _trial(bundle: Bundle, graph: Graph, files: Sequence[Path]) -> tuple[list[Array], Judge]:
    """The user's frames as this graph takes them, and how its answers are judged."""
    manifest = bundle.manifest
    if graph.name == DETECTOR:
        return [frame_pixels(file, manifest) for file in files], functools.partial(_changed_boxes, manifest)
    return [np.resize(crops, graph.input.shape) for crops in sample_crops(bundle, files)], _changed_classes


def _changed_boxes(manifest: Manifest, expected: Sequence[Outputs], actual: Sequence[Outputs]) -> str | None:
    """Compared before NMS, where a near tie cannot swap one good box for another."""
    candidates = changed = 0
    for pair in zip(expected, actual, strict=True):
        wanted, found = paired_cells(*pair, manifest.head, manifest.rules)
        clear = (np.maximum(wanted.scores, found.scores) > manifest.rules.conf + _MARGIN).any(axis=1)
        scores = np.stack([wanted.scores[clear], found.scores[clear]]) - manifest.rules.conf
        crossed = ((scores.max(axis=0) > _MARGIN) & (scores.min(axis=0) <= 0)).any(axis=1)
        boxes = wanted.boxes[clear]
        allowed = np.maximum(_BOX_DRIFT * (boxes[:, 2:] - boxes[:, :2]).max(axis=1), 1)
        candidates += len(boxes)
        crossed |= outline_changes(wanted, found, np.flatnonzero(clear), manifest.geometry.size) > _OUTLINE_DRIFT
        changed += int(np.sum(crossed | (np.abs(found.boxes[clear] - boxes).max(axis=1) > allowed)))
    if changed > BOX_BUDGET * candidates:
        return f"{changed} of {candidates} candidate boxes are lost, added or moved (limit {BOX_BUDGET:.0%})"
    return None


def _changed_classes(expected: Sequence[Outputs], actual: Sequence[Outputs]) -> str | None:
    wanted, found = (softmax(np.vstack([outputs[LOGITS] for outputs in run])) for run in (expected, actual))
    error = np.abs(wanted - found).max()
    return f"the classifier's probabilities are off by {error:.3f} (limit {_MARGIN})" if error > _MARGIN else None
