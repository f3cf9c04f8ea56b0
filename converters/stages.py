"""From a source model to its FP32 graphs in a bundle, for the detector and for a second stage."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgesdk._version import __version__
from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, Geometry, Manifest
from edgesdk.converters.classifier import (
    cut_at_logits,
    describe_classifier,
    ends_in_softmax,
    verify_classifier,
)
from edgesdk.converters.findings import Findings
from edgesdk.converters.graph.cost import count_cost
from edgesdk.converters.graph.models import simplify
from edgesdk.converters.heads import KINDS
from edgesdk.converters.heads.recognise import cut_at_head, recognise_head
from edgesdk.converters.heads.source_output import DecodedLayout
from edgesdk.converters.heads.sparse_split import add_sparse_head
from edgesdk.converters.heads.tails import top_cells_tail
from edgesdk.converters.importers.families import Family, family_rules
from edgesdk.converters.importers.names import GivenNames, choose_names
from edgesdk.converters.importers.sizing import choose_imgsz, fit_geometry
from edgesdk.converters.importers.source import SourceModel, static_graph
from edgesdk.converters.inputs.pixels import letterboxed, source_tensor, take_pixels
from edgesdk.converters.packing import add_graph
from edgesdk.converters.rewrites import rewrite_graph
from edgesdk.evaluation.scores import MAP_CONF, Results
from edgesdk.heads.rules import override_rules
from edgesdk.inference.letterbox import place
from edgesdk.inference.top_cells import TOP_CELLS_FILE
from edgesdk.system.arrays import Size
from edgesdk.system.machine import package_versions

logger = logging.getLogger(__name__)

# Every head of up to five levels runs at this size.
_TRIAL_SIZE = 256


def choose_geometry(
    trained: SourceModel, imgsz: int | None, frame: Size | None, bit_depth: int | None, notes: list[str]
) -> Geometry:
    facts = trained.facts
    imgsz = choose_imgsz(facts, imgsz)
    if facts.fixed_size is None:
        stride = facts.stride
        if not stride:
            trial = recognise_head(static_graph(trained, _TRIAL_SIZE, _TRIAL_SIZE))
            stride = max(level.stride for level in trial.head.levels)
        return fit_geometry(imgsz, stride, frame, bit_depth)

    geometry = Geometry(*facts.fixed_size, imgsz, bit_depth=bit_depth)
    if frame is not None:
        place(frame, geometry)
        fitted = fit_geometry(imgsz, facts.stride or 0, frame, bit_depth)
        if fitted.width * fitted.height < geometry.width * geometry.height:
            notes.append(
                f"The ONNX file is fixed to {geometry.width}x{geometry.height}. The .pt file, or an export with "
                f"dynamic axes, would be fitted to {fitted.width}x{fitted.height} and run faster."
            )
    return geometry


def convert_detector(
    trained: SourceModel,
    geometry: Geometry,
    names: GivenNames,
    family: Family | None,
    overrides: Mapping[str, object],
    rewrite: bool,
    findings: Findings,
) -> tuple[Bundle, DecodedLayout]:
    logger.info("Exporting at %dx%d.", geometry.width, geometry.height)
    whole = static_graph(trained, geometry.width, geometry.height)
    reading = recognise_head(whole)
    class_names = choose_names(names, trained.facts.names, reading.head.num_classes)
    family = family or trained.facts.family or KINDS[type(reading.head)].family(reading.head)
    rules = family_rules(family, reading.head, reading.layout.best_rows)
    network = take_pixels(simplify(cut_at_head(whole, reading)))
    network, rewrites = rewrite_graph(network) if rewrite else (network, [])
    findings.rewrites += [*trained.substitutions, *rewrites]
    manifest = Manifest(
        family=family,
        names=class_names,
        geometry=geometry,
        head=reading.head,
        rules=override_rules(override_rules(rules, **trained.facts.rules), **overrides),
        graphs=(),
        source_cost=count_cost(whole),
        cost=count_cost(network),
        tools={"edgesdk": __version__} | package_versions("onnx", "onnxsim", "onnxruntime", "openvino", "torch"),
    )
    bundle = Bundle(manifest, {}).with_files({TOP_CELLS_FILE: top_cells_tail(manifest)})
    bundle = add_graph(bundle, DETECTOR, "fp32", network)
    return add_sparse_head(bundle, network) if rewrite else bundle, reading.layout


def add_classifier(
    bundle: Bundle,
    trained: SourceModel,
    crop: Mapping[str, Any],
    names: GivenNames,
    sample: Sequence[Path],
    rewrite: bool,
    findings: Findings,
) -> Bundle:
    logger.info("Converting the classifier.")
    single = static_graph(trained, crop["size"], crop["size"])
    rules = describe_classifier(trained.facts, crop, names, cut_at_logits(single))
    for batch in rules.batches:
        whole = single if batch == 1 else static_graph(trained, rules.size, rules.size, batch)
        network = take_pixels(cut_at_logits(whole), rules.mean, rules.std)
        network, rewrites = rewrite_graph(network) if rewrite else (network, [])
        bundle = add_graph(bundle, rules.graph_name(batch), "fp32", network)
    findings.rewrites += [*trained.substitutions, *rewrites]  # the same for each batch size
    findings.classifier_error = verify_classifier(
        bundle, rules, trained, ends_in_softmax(single), sample, findings.notes
    )
    return bundle.with_manifest(classifier=rules)


def source_results(trained: SourceModel, layout: DecodedLayout, manifest: Manifest, files: Sequence[Path]) -> Results:
    geometry, rules = manifest.geometry, manifest.rules
    lowered = override_rules(rules, conf=min(MAP_CONF, rules.conf))
    results = Results([], [])
    for file in files:
        pixels, placement = letterboxed(file, geometry)
        decoded = trained.run(source_tensor(pixels, trained.facts.channels))
        results.every.append(layout.detections(decoded, placement, manifest.names, lowered))
        results.working.append(layout.detections(decoded, placement, manifest.names, rules))
    return results
