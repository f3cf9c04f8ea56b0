"""`configure`: storing a station's settings in a bundle, so that what was signed off is what runs."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from edgesdk.bundle import Bundle, read_bundle, write_bundle
from edgesdk.bundle.manifest import Manifest
from edgesdk.converters.inputs.destination import checked_output
from edgesdk.converters.inputs.samples import knowing, read_data
from edgesdk.converters.inputs.targets import labels_to_choose_on, with_targets
from edgesdk.errors import OptionError
from edgesdk.evaluation.acceptance import checked_targets

logger = logging.getLogger(__name__)


def configure(
    bundle: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    max_escapes: float | None = None,
    max_false_rejects: float | None = None,
    recall: float | Mapping[str, float] | None = None,
    data: str | os.PathLike[str] | None = None,
    max_drop: float | None = None,
    time_limit: float = 600,
    int8: bool = True,
    **settings: Any,
) -> Manifest:
    """Write a copy of a bundle with other settings. They have the names of the options of `Detector`.

    max_escapes, max_false_rejects, recall: the targets of a sign-off, as shares. `recall` may be given by class.
    data:     a labelled set, on which the thresholds for the targets are chosen, apart from those that `conf` gives.
              Also needed for a bundle with INT8, which is gated again if the settings change its results.
              The frame checks learn from its frames too.
    max_drop, time_limit: as for `convert`. By default the bundle keeps its budget.
    int8:     False leaves the INT8 graphs out.
    """
    destination, old = checked_output(Path(output)), read_bundle(bundle)
    targets = checked_targets(max_escapes, max_false_rejects, recall)
    new, conf = old.with_settings(**settings), settings.get("conf")
    given = None if data is None else read_data(Path(data))
    before, findings = old.manifest.settings, replace(old.manifest.report, notes=[*old.manifest.report.notes])
    if given:
        if (new.manifest.settings.roi, new.manifest.settings.bit_depth) != (before.roi, before.bit_depth):
            new = new.with_manifest(exposure=None)  # it is of other pictures
        new = knowing(new, given.files, findings.notes)
    manifest = new.manifest
    if not manifest.settings.finds_the_same_as(before):
        if manifest.targets.recall and not targets.recall:
            logger.warning("The stored recall target was for the earlier settings. Pass --recall again to keep it.")
        manifest, findings.trade_off = manifest.with_targets(replace(manifest.targets, recall=None)), None
    new = with_targets(Bundle(manifest, old.files), targets, labels_to_choose_on(targets, given, conf), conf, findings)

    has_int8 = any(graph.precision == "int8" for graph in old.manifest.graphs)
    is_changed = not new.manifest.settings.finds_the_same_as(before)
    if is_changed:
        findings.accuracy = None
        findings.pruning = findings.pruning and replace(findings.pruning, is_current=False)
    new = new.with_manifest(report=findings)
    if has_int8 and (is_changed or not int8):
        new = _without_int8(new)
    if has_int8 and is_changed and int8:
        if given is None:
            raise OptionError(
                "This bundle's INT8 was gated at its earlier settings. Pass --data to gate it at the new ones, or "
                "--no-int8 to leave INT8 out."
            )
        from edgesdk.converters.int8.bundling import add_int8, checked_budget  # the rest needs no onnx
        from edgesdk.converters.int8.splits import split_data

        earlier = min((gate.max_drop for gate in old.manifest.report.int8), default=0.01)
        budget = checked_budget(earlier if max_drop is None else max_drop, time_limit)
        splits = split_data(given, is_pruned=findings.pruning is not None)
        new = add_int8(new, splits, budget, new.manifest.report)
    write_bundle(new, destination)
    return new.manifest


def _without_int8(bundle: Bundle) -> Bundle:
    manifest = bundle.manifest
    pruning = manifest.report.pruning
    pruning = pruning and replace(pruning, gates=pruning.gates[:1])
    notes = [note for note in manifest.report.notes if note not in manifest.report.int8_notes]
    return bundle.without_graphs(lambda graph: graph.precision == "int8").with_manifest(
        precision="fp32",
        int8_changes=0,
        sign_off=replace(manifest.sign_off, calibration_frames=()),
        report=replace(manifest.report, int8=[], int8_notes=[], notes=notes, pruning=pruning),
    )
