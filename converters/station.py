"""`configure`: storing a station's settings in a bundle, so that what was signed off is what runs."""

import logging
import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from edgesdk.bundle import Bundle, read_bundle, write_bundle
from edgesdk.bundle.manifest import Manifest, Recall
from edgesdk.converters.inputs.destination import checked_output
from edgesdk.converters.inputs.recall import with_recall
from edgesdk.converters.inputs.samples import read_data
from edgesdk.errors import OptionError
from edgesdk.options import checked

logger = logging.getLogger(__name__)


def configure(
    bundle: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    recall: float | None = None,
    data: str | os.PathLike[str] | None = None,
    max_drop: float | None = None,
    time_limit: float = 600,
    int8: bool = True,
    **settings: Any,
) -> Manifest:
    """Write a copy of a bundle with other settings. They have the names of the options of `Detector`.

    recall:   choose each class's threshold so that it finds this share of its defects in the labelled set `data`.
    data:     also needed for a bundle with INT8, which is gated again if the settings change its results.
    max_drop, time_limit: as for `convert`. By default the bundle keeps its budget.
    int8:     False leaves the INT8 graphs out.
    """
    destination, old = checked_output(Path(output)), read_bundle(bundle)
    new, recall = old.with_settings(**settings), checked("recall", recall, Recall | None)
    given = None if data is None else read_data(Path(data))
    has_new_settings = not new.manifest.settings.finds_the_same_as(old.manifest.settings)
    if has_new_settings:
        if old.manifest.recall_target and not recall:
            logger.warning("The stored recall target was for the earlier settings. Pass --recall again to keep it.")
        new = new.with_manifest(recall_target=None)
    if recall:
        new = with_recall(new, given.labelled if given else None, recall)

    has_int8 = any(graph.precision == "int8" for graph in old.manifest.graphs)
    is_changed = has_new_settings or bool(recall)
    if is_changed:
        new = new.with_manifest(report=replace(new.manifest.report, accuracy=None))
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
        new = add_int8(new, split_data(given), budget, new.manifest.report, given.labelled)
    write_bundle(new, destination)
    return new.manifest


def _without_int8(bundle: Bundle) -> Bundle:
    manifest = bundle.manifest
    dropped = {
        file for graph in manifest.graphs if graph.precision == "int8" for file in (graph.model_file, graph.probe_file)
    }
    notes = [note for note in manifest.report.notes if note not in manifest.report.int8_notes]
    changed = replace(
        manifest,
        graphs=tuple(graph for graph in manifest.graphs if graph.precision != "int8"),
        checksums={name: checksum for name, checksum in manifest.checksums.items() if name not in dropped},
        precision="fp32",
        int8_changes=0,
        report=replace(manifest.report, int8=[], int8_notes=[], notes=notes),
    )
    return Bundle(changed, {name: bundle.files[name] for name in changed.checksums})
