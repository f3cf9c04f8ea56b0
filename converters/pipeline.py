"""`convert`: from a trained model to a verified bundle."""

import contextlib
import functools
import importlib.util
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from edgesdk.bundle import Bundle, write_bundle
from edgesdk.bundle.findings import USER_REPLACEMENT, Findings
from edgesdk.bundle.manifest import CropResize, Family, Precision, Resize
from edgesdk.bundle.settings import (
    BY_CLASS,
    Settings,
    checked_settings,
)
from edgesdk.bundle.summary import ConversionReport
from edgesdk.converters.classifier import crop_rules
from edgesdk.converters.fp16.bundling import add_fp16
from edgesdk.converters.geometry import choose_geometry, pictures_seen
from edgesdk.converters.heads.rows import Layout
from edgesdk.converters.importers import open_model
from edgesdk.converters.importers.names import GivenNames
from edgesdk.converters.importers.replacement import GivenHook
from edgesdk.converters.importers.sizing import choose_imgsz
from edgesdk.converters.importers.source import check_task
from edgesdk.converters.importers.unused_options import check_code_options
from edgesdk.converters.inputs.convention import checked_inputs
from edgesdk.converters.inputs.destination import checked_output
from edgesdk.converters.inputs.samples import FrameSizes, read_data, spread, with_exposure
from edgesdk.converters.inputs.targets import labels_to_choose_on, with_targets
from edgesdk.converters.int8.bundling import add_int8, checked_budget
from edgesdk.converters.int8.search import FurtherGate
from edgesdk.converters.int8.splits import split_data
from edgesdk.converters.stages import Given, add_classifier, convert_detector
from edgesdk.converters.verify.compare import source_results, verify_bundle
from edgesdk.converters.verify.labels import check_accuracy
from edgesdk.errors import DatasetError, MissingExtraError, OptionError
from edgesdk.evaluation.acceptance import checked_targets
from edgesdk.evaluation.benchmark import int8_speedup
from edgesdk.heads.maps import MapHead
from edgesdk.images.frame import Color
from edgesdk.options import checked, checked_report, checked_size
from edgesdk.reports.commands import write_conversion_page
from edgesdk.reports.writing import fresh_page
from edgesdk.system.arrays import Size

logger = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]
VERIFIED_FRAMES = 8


def convert(
    model: object,
    output: AnyPath,
    *,
    data: AnyPath | None = None,
    source: AnyPath | None = None,
    imgsz: int | None = None,
    frame: Size | str | None = None,
    names: GivenNames = None,
    precision: Precision = "fp32",
    prune: bool = False,
    max_drop: float = 0.01,
    time_limit: float = 600,
    report: AnyPath | None = None,
    insist: bool = False,
    rewrite: bool = True,
    replace: GivenHook = None,
    family: Family | None = None,
    layout: str | None = None,
    resize: Resize | None = None,
    antialias: bool | None = None,
    channels: Color | None = None,
    input_range: float | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    max_escapes: float | None = None,
    max_false_rejects: float | None = None,
    recall: float | Mapping[str, float] | None = None,
    classifier: object = None,
    classifier_names: GivenNames = None,
    crop_size: int | None = None,
    crop_margin: float | None = None,
    crop_resize: CropResize | None = None,
    crop_mean: Sequence[float] | None = None,
    crop_std: Sequence[float] | None = None,
    **settings: Any,
) -> ConversionReport:
    """Convert a detector, check it against its source, and only then write the bundle.

    model:     a .pt, .ckpt, .safetensors or .onnx file, or an nn.Module.
    data:      a folder of frames or a labelled set, to fit the input to and to verify on.
    source:    the folder of the code that trained a checkpoint.
    imgsz:     the long side of the network's input. Default: what the model records.
    frame:     the camera's (width, height). Default: that of `data`; with mixed shapes or no frames, a square.
    names:     the class names, in order, or a file of them; "_" for a column that is no class.
               Default: what the model records.
    precision: every bundle gets FP32 and, if it passes its check, guarded FP16. "fp16" makes a failed check an error.
               "int8" adds INT8, calibrated and gated on `data`, and makes it the bundle's default.
    prune:     remove the channels that `data` does not need. The answers are then no longer the source's.
    max_drop:  the most that pruning and INT8 together may cost in mAP50, and in recall at the working threshold.
    time_limit: the seconds that each of the two may search for a graph that holds this budget.
    report:    an .html file, for a page with the verdict and the evidence.
    insist:    True writes a bundle that misnames the labelled boxes of `data`, or finds next to none of them.
    rewrite:   False leaves the graph as it was exported.
    replace:   a function, or a Python file that defines `replace`, which takes each module of the model and returns
               an exportable one to stand for it, or None.
    family:    whose rules apply, for a model that does not tell.
    layout:    the form of the outputs of a model of no known family, such as "cxcywh,normalized,logits".
    resize, antialias, channels, input_range, mean, std: how frames were prepared in training, in place of the family's
               way. The model gets (pixels from 0 to input_range - mean) / std, all in the order of `channels`.
    max_escapes, max_false_rejects, recall: the targets, as for `configure`.
    settings:  such as conf, nms, tile, roi and bit_depth, as for `configure`.
    classifier: a second stage that names each box, in any form that `model` takes. Zoo and timm models record the
               crop options, and zoo models the names; for any other they are required.
    """
    output = checked_output(Path(output), model)
    page = None if report is None else checked_report(Path(report))
    checked("precision", precision, Precision)
    family = family and checked("family", family, Family)
    # A mistake should not wait for the export. Values by class must, since they need the names of the last stage.
    settings, conf = checked_settings(settings), settings.get("conf")
    by_class = {name: settings.pop(name) for name in BY_CLASS if not isinstance(settings.get(name, 0.0), float)}
    early = Settings().merged(settings, ("",))
    targets = checked_targets(max_escapes, max_false_rejects, recall)
    inputs = {
        "resize": resize,
        "antialias": antialias,
        "channels": channels,
        "input_range": input_range,
        "mean": mean,
        "std": std,
    }
    insist = checked("insist", insist, bool)
    stated = Given(names, family, Layout.parse(layout) if layout else None, checked_inputs(inputs), rewrite, insist)
    check_code_options([model] if classifier is None else [model, classifier], source, replace)
    prune = checked("prune", prune, bool)
    if precision != "int8" and not prune and (max_drop, time_limit) != (0.01, 600):
        raise OptionError("--max-drop and --time-limit have no effect without --precision int8 or --prune.")
    budget = checked_budget(max_drop, time_limit)
    crop = {"size": crop_size, "margin": crop_margin, "resize": crop_resize, "mean": crop_mean, "std": crop_std}
    if precision == "int8" and data is None:
        raise OptionError("INT8 is calibrated and judged on your frames. Pass a folder or a labelled set as --data.")
    if prune and data is None:
        raise OptionError("Pruning learns from your frames. Pass a folder or a labelled set as --data.")
    if prune and importlib.util.find_spec("torch") is None:
        raise MissingExtraError.needing("torch", ImportError("Pruning needs torch"))

    if data is not None and not Path(data).exists():
        raise DatasetError(f"{data} does not exist. Give a folder of frames or a labelled set.")
    camera, region = None if frame is None else checked_size(frame), early.roi
    if camera and region and (region[2] > camera[0] or region[3] > camera[1]):
        raise OptionError(f"roi={region} reaches beyond a frame of {camera[0]}x{camera[1]}. Correct --roi or --frame.")

    logger.info("Loading the model.")
    with contextlib.ExitStack() as opened:
        opened.enter_context(fresh_page(page, f"Conversion of {output.name}"))
        source_folder = Path(source) if source else None
        trained = opened.enter_context(
            contextlib.closing(open_model(model, source_folder, early.nms == "none", replace, family))
        )
        check_task(trained.facts.task)
        imgsz = choose_imgsz(trained.facts, imgsz)
        second_stage = trained.second_stage
        if classifier is not None:
            second_stage = open_model(classifier, source_folder, replace=replace)
            opened.callback(second_stage.close)
        if second_stage is not None:
            crop = crop_rules(second_stage.facts, crop)
        elif classifier_names is not None or any(value is not None for value in crop.values()):
            raise OptionError("The crop options and classifier_names describe a classifier. Pass it as --classifier.")

        given = None if data is None else read_data(Path(data))
        files, labelled = (given.files, given.labelled) if given else ([], None)
        splits = split_data(given, prune) if given and (prune or precision == "int8") else None
        if insist and not labelled:
            raise OptionError("--insist has no effect without a labelled set as --data.")
        to_choose_on = labels_to_choose_on(targets, given, conf)
        sizes = FrameSizes.of(files, early.bit_depth, camera)
        sample, findings = spread(files, VERIFIED_FRAMES), Findings()

        seen = pictures_seen(sizes, region, early.tile)
        geometry = choose_geometry(trained, stated, imgsz, seen, early.tile, findings.notes)
        of_camera = {}
        if camera and sizes.are_crops_of(region):  # they show the region already, so places apply only after them
            of_camera = {name: settings.pop(name, None) for name in ("roi", "zone", "ignore_zone")}
        bundle, decoded = convert_detector(trained, stated, settings, geometry, labelled, findings)
        if prune and isinstance(bundle.manifest.head, MapHead):
            raise OptionError("--prune works only for a model that finds boxes, and this one makes a map.")
        bundle = with_exposure(sizes.stored_in(bundle), files, findings.notes)
        findings.verification = verify_bundle(bundle, trained, decoded, sample, findings.notes)
        if second_stage is not None:
            bundle = add_classifier(bundle, second_stage, crop, classifier_names, sample, rewrite, findings)
        bundle = with_targets(bundle.with_settings(**by_class), targets, to_choose_on, conf, findings)
        if labelled:
            findings.accuracy = check_accuracy(bundle, labelled, insist, findings)
        if replace is not None and not any(record.rule == USER_REPLACEMENT for record in findings.rewrites):
            raise OptionError("--replace has no effect: its function replaced no layer that the model runs.")
        if not files:
            findings.notes.append(
                "No frames were given, so the exposure check refuses only a blank frame. Pass some as --data."
            )
            logger.warning("%s", findings.notes[-1])

        def add_precisions(bundle: Bundle, findings: Findings, further: FurtherGate | None = None) -> Bundle:
            bundle = add_fp16(bundle, sample, findings, required=precision == "fp16")
            if splits and precision == "int8":
                bundle = add_int8(bundle, splits, budget, findings, further)
            return bundle.with_manifest(report=findings)

        if splits and prune:
            from edgesdk.converters.pruning.bundling import pruned_bundle  # the rest needs no torch

            bundle = pruned_bundle(bundle, splits, budget, findings, add_precisions)
        else:
            bundle = add_precisions(bundle, findings)
        written, findings = bundle.with_settings(**of_camera), bundle.manifest.report
        write_bundle(written, output)

        if page is not None:
            logger.info("Writing the report.")
            find = functools.partial(source_results, trained, decoded, bundle.first_stage().manifest)
            if splits and findings.pruning:  # it would look too good on the frames that it learnt from
                files, labelled = splits.gate, splits.labelled
            if of_camera:  # the bundle now takes frames of the camera, and no crops
                files, labelled = [], None
            write_conversion_page(page, output, files, labelled, find, data)
    speedup = (
        int8_speedup(bundle, sample, device="CPU")[0] if any(not gate.simulated for gate in findings.int8) else None
    )
    return ConversionReport(**msgspec.structs.asdict(findings), manifest=written.manifest, int8_speedup=speedup)
