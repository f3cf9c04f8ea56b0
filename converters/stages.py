"""From a source model to its FP32 graphs in a bundle, for the detector and for a second stage."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edgesdk._version import __version__
from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Findings, some_of
from edgesdk.bundle.manifest import DETECTOR, Family, Geometry, Manifest, PixelFormat
from edgesdk.bundle.settings import Settings
from edgesdk.converters.classifier import (
    cut_at_logits,
    describe_classifier,
    ends_in_softmax,
    verify_classifier,
)
from edgesdk.converters.graph.cost import count_cost
from edgesdk.converters.graph.models import simplify
from edgesdk.converters.heads.recognise import recognise_head
from edgesdk.converters.heads.rows import Layout, read_rows
from edgesdk.converters.heads.source_output import DecodedLayout
from edgesdk.converters.heads.sparse_split import add_sparse_head
from edgesdk.converters.heads.tails import top_cells_tail
from edgesdk.converters.importers.families import DEFAULTS, family_rules
from edgesdk.converters.importers.names import GivenNames, choose_names, known_names
from edgesdk.converters.importers.source import SourceModel, check_task, static_graph
from edgesdk.converters.inputs.convention import checked_inputs, with_inputs
from edgesdk.converters.inputs.pixels import take_pixels
from edgesdk.converters.packing import add_graph
from edgesdk.converters.rewrites import rewrite_graph
from edgesdk.converters.verify.labels import check_input
from edgesdk.datasets import LabelledSet
from edgesdk.datasets.samples import as_one_class
from edgesdk.errors import DatasetError, FrameError, OptionError
from edgesdk.heads.grid import GridHead
from edgesdk.heads.rules import override_rules
from edgesdk.inference.top_cells import TOP_CELLS_FILE
from edgesdk.system.machine import package_versions

logger = logging.getLogger(__name__)


class Given(NamedTuple):
    """What the user stated about the detector. None, or a missing key, leaves it to the model and its family."""

    names: GivenNames
    family: Family | None
    layout: Layout | None
    inputs: Mapping[str, Any]
    settings: Mapping[str, object]
    rewrite: bool


def convert_detector(
    trained: SourceModel, given: Given, geometry: Geometry, labelled: LabelledSet | None, findings: Findings
) -> tuple[Bundle, DecodedLayout]:
    logger.info("Exporting at %dx%d.", geometry.width, geometry.height)
    facts, whole = trained.facts, static_graph(trained, geometry.width, geometry.height)
    if trained.unused_weights:
        findings.notes.append(f"The model's own code never runs these layers: {some_of(trained.unused_weights)}.")
    stated, inputs = given.family or facts.family, checked_inputs(facts.inputs) | dict(given.inputs)
    defaults, names = DEFAULTS[stated or "generic"], known_names(given.names, facts.names)
    if layout := given.layout or (defaults.layout and Layout.parse(defaults.layout)):
        found = read_rows(whole, layout, stated or "generic", len(names or ()), facts.class_slots)
    else:
        found = recognise_head(whole, with_inputs(geometry, defaults.pixels, inputs)[1])
    check_task(facts.task, found.head.finds)
    names = choose_names(names, None, found.head.num_classes)
    family = stated or found.family()
    defaults = DEFAULTS[family]
    inputs = {"resize": defaults.resize, "antialias": defaults.antialias} | inputs
    geometry, pixels = with_inputs(geometry, defaults.pixels, inputs)
    if found.head.finds == "oriented boxes" and geometry.resize == "stretch":
        raise OptionError("Oriented boxes need a letterbox: in a stretched frame they would not be rectangles.")
    rules = override_rules(family_rules(family, found.head, found.layout.best_rows), **facts.rules)
    source_cost = count_cost(whole)
    manifest = Manifest(
        family=family,
        names=names,
        geometry=geometry,
        pixels=pixels,
        head=found.head,
        model_rules=rules,
        settings=Settings.of(rules),
        graphs=(),
        source_cost=source_cost,
        cost=source_cost,
        tools={"edgesdk": __version__} | package_versions("onnx", "onnxsim", "onnxruntime", "openvino", "torch"),
    )
    manifest = Bundle(manifest, {}).with_settings(**given.settings).manifest
    is_its_own_input = facts.knows_input and not given.inputs and given.family in (None, facts.family)
    if labelled and not is_its_own_input:
        # Labels of other classes, which the note on accuracy reports; or frames that only tiles or a region can take.
        with contextlib.suppress(DatasetError, FrameError):
            check_input(
                whole,
                found.layout,
                manifest,
                as_one_class(labelled, names) if len(names) == 1 else labelled.in_order_of(names),
            )

    network = take_pixels(simplify(found.network), pixels)
    network, rewrites = rewrite_graph(network) if given.rewrite else (network, [])
    findings.rewrites += [*trained.substitutions, *rewrites]
    bundle = add_graph(Bundle(manifest, {}).with_manifest(cost=count_cost(network)), DETECTOR, "fp32", network)
    if isinstance(found.head, GridHead):
        bundle = bundle.with_files({TOP_CELLS_FILE: top_cells_tail(found.head, geometry.size)})
    return add_sparse_head(bundle, network) if given.rewrite else bundle, found.layout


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
        network = take_pixels(cut_at_logits(whole), PixelFormat(mean=rules.mean, std=rules.std))
        network, rewrites = rewrite_graph(network) if rewrite else (network, [])
        bundle = add_graph(bundle, rules.graph_name(batch), "fp32", network)
    findings.rewrites += [*trained.substitutions, *rewrites]  # the same for each batch size
    findings.classifier_error = verify_classifier(
        bundle, rules, trained, ends_in_softmax(single), sample, findings.notes
    )
    return bundle.with_manifest(classifier=rules)
