"""From a source model to its FP32 graphs in a bundle, for the detector and for a second stage."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edgesdk._version import __version__
from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Findings, some_of
from edgesdk.bundle.manifest import DETECTOR, Family, Geometry, Manifest, PixelFormat
from edgesdk.bundle.settings import Settings
from edgesdk.bundle.sign_off import SignOff
from edgesdk.converters.classifier import (
    cut_at_logits,
    describe_classifier,
    ends_in_softmax,
    verify_classifier,
)
from edgesdk.converters.graph.cost import count_cost
from edgesdk.converters.graph.models import simplify
from edgesdk.converters.heads.distributions import read_distributions
from edgesdk.converters.heads.maps import MapReader, check_stated_scores, ends_in_map, read_map, without_background
from edgesdk.converters.heads.recognise import recognise_head
from edgesdk.converters.heads.rows import Layout, check_stated, read_rows
from edgesdk.converters.heads.sampling import add_gather_form
from edgesdk.converters.heads.source_output import OutputReader
from edgesdk.converters.heads.spare_columns import keep_columns
from edgesdk.converters.heads.sparse_split import add_sparse_head
from edgesdk.converters.heads.tails import top_cells_tail
from edgesdk.converters.importers.families import DEFAULTS, RAW_HEADS, family_rules
from edgesdk.converters.importers.names import SPARE, GivenNames, known_names, names_option
from edgesdk.converters.importers.source import Facts, SourceModel, check_task, static_graph
from edgesdk.converters.importers.unused_options import check_pixel_options
from edgesdk.converters.inputs.convention import checked_inputs, with_inputs
from edgesdk.converters.inputs.pixels import take_pixels
from edgesdk.converters.packing import add_graph
from edgesdk.converters.rewrites import rewrite_graph
from edgesdk.converters.verify.columns import check_no_background, columns_by_labels, misplaced_names, stated_columns
from edgesdk.converters.verify.labels import better_input, refuse
from edgesdk.converters.verify.source_trial import SourceTrial
from edgesdk.datasets import LabelledSet
from edgesdk.errors import FrameError, OptionError
from edgesdk.heads.grid import GridHead
from edgesdk.heads.rows import Rows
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
    rewrite: bool
    insist: bool


def convert_detector(
    trained: SourceModel,
    given: Given,
    settings: Mapping[str, Any],
    geometry: Geometry,
    labelled: LabelledSet | None,
    findings: Findings,
) -> tuple[Bundle, OutputReader]:
    logger.info("Exporting at %dx%d.", geometry.width, geometry.height)
    facts, whole = trained.facts, static_graph(trained, geometry.width, geometry.height)
    if trained.unused_weights:
        findings.notes.append(f"The model's own code never runs these layers: {some_of(trained.unused_weights)}.")
    check_pixel_options(facts.channels, given.inputs)
    stated, inputs = given.family or facts.family, checked_inputs(facts.inputs) | dict(given.inputs)
    defaults, names = DEFAULTS[stated or "generic"], known_names(given.names, facts.names)
    layout = given.layout or (Layout.parse(defaults.layout) if defaults.layout else None)
    findings.notes += facts.notes
    if stated in RAW_HEADS:
        if given.layout:
            raise OptionError(f"--layout has no effect with --family {stated}, whose outputs are known. Leave it out.")
        found = read_distributions(whole, stated)
    elif layout.box == "map" if layout else ends_in_map(whole, facts.task):
        found = read_map(whole, layout.scores if layout else None)
    elif layout:
        found = read_rows(whole, layout, stated or "generic")
    else:
        found = recognise_head(whole, with_inputs(geometry, defaults.pixels, inputs)[1])
    check_task(facts.task, found.head.finds)
    family = stated or found.family()
    defaults = DEFAULTS[family]
    inputs = {"resize": defaults.resize, "antialias": defaults.antialias} | inputs
    geometry, pixels = with_inputs(geometry, defaults.pixels, inputs)
    geometry = msgspec.structs.replace(geometry, pad_value=defaults.pad_value)
    if found.head.finds == "oriented boxes" and geometry.resize == "stretch":
        raise OptionError("Oriented boxes need a letterbox: in a stretched frame they would not be rectangles.")
    rules = override_rules(family_rules(family, found.head, found.reader.best_rows), **facts.rules)
    source_cost = count_cost(whole)
    manifest = Manifest(
        family=family,
        names=tuple(map(str, range(found.head.num_classes))),
        geometry=geometry,
        pixels=pixels,
        head=found.head,
        model_rules=rules,
        settings=Settings.of(rules),
        sign_off=SignOff(threshold_frames=facts.learnt_frames),
        graphs=(),
        source_cost=source_cost,
        cost=source_cost,
        tools={"edgesdk": __version__} | package_versions("onnx", "onnxsim", "onnxruntime", "openvino", "torch"),
    )
    manifest = msgspec.structs.replace(manifest, settings=manifest.settings_with(settings))
    trial = SourceTrial(whole, found.reader, manifest)
    if given.layout and given.layout.box != "map":
        check_stated(given.layout, found, trial.probe_outputs())
    elif given.layout and given.layout.scores == "scores":
        check_stated_scores(trial.probe_outputs())
    classes = _classes_by_column(names, facts, given, trial, labelled, findings)
    found = keep_columns(found, list(classes))
    manifest = msgspec.structs.replace(manifest, names=tuple(classes.values()), head=found.head)

    is_its_own_input = facts.knows_input and not given.inputs and given.family in (None, facts.family)
    if labelled and not is_its_own_input:
        with contextlib.suppress(FrameError):  # frames that only tiles or a region can take
            if fault := better_input(SourceTrial(whole, found.reader, manifest), labelled):
                # The wrong order of names can make another input look better.
                misnamed = misplaced_names(manifest.names, list(classes), trial, labelled)
                refuse(f"{misnamed}\n{fault}" if misnamed else fault, given.insist, findings)

    network = take_pixels(simplify(found.network), pixels)
    network, rewrites = rewrite_graph(network) if given.rewrite else (network, [])
    findings.rewrites += [*trained.substitutions, *rewrites]
    bundle = add_graph(Bundle(manifest, {}).with_manifest(cost=count_cost(network)), DETECTOR, "fp32", network)
    if isinstance(found.head, GridHead):
        bundle = bundle.with_files({TOP_CELLS_FILE: top_cells_tail(found.head, geometry.size)})
    bundle = add_gather_form(bundle, "fp32", findings.notes)
    return add_sparse_head(bundle, network) if given.rewrite else bundle, found.reader


def _classes_by_column(
    names: Sequence[str] | None,
    facts: Facts,
    given: Given,
    trial: SourceTrial,
    labelled: LabelledSet | None,
    findings: Findings,
) -> dict[int, str]:
    """The name of each column of scores that is a class."""
    is_softmax = given.layout is not None and given.layout.scores == "softmax" and given.layout.box != "map"
    columns = stated_columns(names, trial.manifest, facts.class_slots, is_softmax)
    assert names is not None
    is_stated = columns is not None
    if columns is None:
        columns = columns_by_labels(names, trial, labelled)
        option = names_option(names, columns, trial.manifest.head.num_classes)
        findings.notes.append(f"Your labels show which columns are the classes. To convert without them: {option}")
    # A recorded name is a class, however it is spelled.
    classes = {at: name for at, name in zip(columns, names, strict=True) if name != SPARE or given.names is None}
    if isinstance(trial.reader, MapReader):
        classes = without_background(classes, trial.manifest.head.num_classes, trial.reader.exclusive)
    if isinstance(trial.manifest.head, Rows):
        check_no_background(list(classes.values()), list(classes), trial)
    has_spare = len(classes) < trial.manifest.head.num_classes
    if is_softmax and not has_spare:
        raise OptionError(f"A softmax has a column for the background. Write {SPARE} in its place in --names.")
    if is_stated and has_spare and (fault := misplaced_names(list(classes.values()), list(classes), trial, labelled)):
        refuse(fault, given.insist, findings)
    return classes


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
