"""The page of each command that takes --report."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgesdk.bundle import Bundle, read_bundle
from edgesdk.bundle.settings import Settings
from edgesdk.bundle.summary import describe_accuracy, describe_input, describe_thresholds
from edgesdk.datasets import LabelledSet, Sample
from edgesdk.detector import Detector
from edgesdk.errors import DatasetError
from edgesdk.evaluation.benchmark import Benchmark, benchmark_precisions
from edgesdk.evaluation.changes import BundleChanges, ChangedFrame, shared_names
from edgesdk.evaluation.curves import pseudo_labels
from edgesdk.evaluation.scores import Results, describe_target, inspect_images, labels_for
from edgesdk.evaluation.verify import SCORE_MARGIN
from edgesdk.reports.comparison import Comparison
from edgesdk.reports.pictures import picture_of
from edgesdk.reports.writing import LayerCost, Verdict, render, write_page
from edgesdk.system.progress import logged_progress

logger = logging.getLogger(__name__)

_COMPARED_FRAMES = 500
_TIMED_FRAMES, _TIMED_RUNS = 16, 64


def write_conversion_page(
    path: Path,
    output: Path,
    files: Sequence[Path],
    labelled: LabelledSet | None,
    source: Callable[[Sequence[Path | Sample]], Results],
    data: object,
) -> None:
    """`source` gives what the source model finds in some files."""
    bundle = read_bundle(output)
    manifest, findings = bundle.manifest, bundle.manifest.report
    every = max(math.ceil(len(files) / _COMPARED_FRAMES), 1)
    files = files[::every]
    try:
        labelled = labelled and labels_for(manifest, LabelledSet(labelled.names, labelled.samples[::every]))
    except DatasetError as error:
        logger.warning("The report leaves the labels out. %s", error)
        labelled = None
    images: Sequence[Path | Sample] = labelled.samples if labelled else files
    with Detector(bundle.first_stage()) as detector:
        # The source model has neither tiles nor a region.
        results = {} if detector.settings.tile or detector.settings.roi else {"source model": source(images)}
        results[f"bundle in {detector.precision.upper()}"] = _inspected(detector, images)
        comparison = _compare(detector, results, files, labelled)
    box_error = max(check.box_error for check in findings.verification)
    score_error = max(check.score_error for check in findings.verification)
    lines = [
        f"In FP32 the bundle gives the source model's answers: every box within {box_error:.2g} px and every score "
        f"within {score_error:.2g} (0.1 px and 0.001 are allowed)."
    ]
    lines.append(f"The input that was assumed: {describe_input(manifest.geometry, manifest.pixels)}.")
    if findings.accuracy:
        lines.append(f"It scores {describe_accuracy(findings.accuracy)}.")
    for gate in findings.int8:
        lines.append(
            f"INT8 for {gate.target}{', simulated,' if gate.simulated else ''} changes mAP50 by "
            f"{0 - gate.map50.fall:+.3f} and recall by {0 - gate.recall.fall:+.3f} (a drop of {gate.max_drop:g} is "
            "allowed)."
        )
    if manifest.classifier:
        lines.append("The figures by class are the first stage's. For both stages, run edgesdk eval with --report.")
    if not files:
        lines.append("No frames were given, so only a generated one was compared.")
    if target := manifest.recall_target:
        lines.insert(
            0, f"At the stored thresholds, every class reaches the recall target of {target:g} on the whole set."
        )
    verdict, identity = Verdict("passed", "\n".join(lines)), _identity(output, detector, data, comparison)
    if manifest.report.failed_on_labels:
        verdict = Verdict("failed", f"It fails on your labels, and was written because of --insist.\n{verdict.text}")
    write_page(path, f"Conversion of {output.name}", verdict, bundle, comparison, _timed(output, files, {}), identity)


def write_failure_page(path: Path, output: Path, error: Exception) -> None:
    write_page(path, f"Conversion of {output.name}", Verdict("failed", str(error)))


def write_evaluation_page(
    path: Path,
    bundle: Path,
    options: Mapping[str, Any],
    data: Path,
    labelled: LabelledSet,
    results: Results,
    target: float | None,
) -> None:
    """`results` are those of a detector with these options. `target` is the recall that each class must reach."""
    files = [sample.image for sample in labelled.samples]
    opened, comparison = _against_fp32(bundle, options, files, labelled, results)
    score = list(comparison.scores.values())[-1]
    text = (
        f"At the working threshold it finds {score.recall:.1%} of {score.boxes} labelled defects, and "
        f"{score.precision:.1%} of its alarms are right. mAP50 is {score.map50:.3f}, on {score.images} frames."
    )
    verdict = Verdict("measured", f"{text}\nThere is no recall target. Give one with --recall, for a pass or a fail.")
    if target:
        verdict = Verdict(
            "failed" if score.under_recall(target) else "passed", f"{describe_target(score, target)}\n{text}"
        )
    timings, identity = _timed(bundle, files, options), _identity(bundle, opened, data, comparison)
    write_page(path, f"Evaluation of {bundle.name}", verdict, opened.bundle, comparison, timings, identity)


def write_changes_page(
    path: Path,
    bundles: Sequence[tuple[Path, Detector]],
    data: Path,
    changes: BundleChanges,
    frames: Sequence[ChangedFrame],
) -> None:
    """`bundles` are the old one and the new one."""
    (_, old), (_, new) = bundles
    names = shared_names(old, new) * changes.has_labels
    identity = [
        (
            f"{which} bundle",
            f"{file.name}, id {side.bundle_id}. "
            f"Thresholds: {describe_thresholds(detector.bundle.manifest, detector.settings)}. "
            f"{side.median_ms:g} ms a frame, in {side.precision.upper()} on {side.backend}.",
        )
        for which, (file, detector), side in zip(("Old", "New"), bundles, (changes.old, changes.new), strict=True)
    ]
    pairs = [
        (
            frame,
            picture_of(frame.sample, names, (frame.old, None), old.settings.bit_depth),
            picture_of(frame.sample, names, (None, frame.new), new.settings.bit_depth),
        )
        for frame in frames
    ]
    verdict = Verdict("passed" if changes.passed else "failed", changes.verdict)
    identity.append(("Frames", f"{changes.frames} from {_name_of_set(data)}"))
    render(path, "changes.html", "Change of bundle", verdict, identity=identity, changes=changes, pairs=pairs)


def write_benchmark_page(
    path: Path,
    bundle: Path,
    options: Mapping[str, Any],
    files: Sequence[Path],
    benchmarks: Sequence[Benchmark],
    profile: Callable[[Bundle, Benchmark], Sequence[LayerCost]],
) -> None:
    opened, comparison = _against_fp32(bundle, options, files, None, None)
    first = benchmarks[0]
    total = first.latency_ms["total"]
    text = (
        f"In {first.precision.upper()} on {first.backend}, half of the frames take under {total.p50:.1f} ms and 99% "
        f"under {total.p99:.1f} ms. It sustains {first.throughput_fps:.0f} frames a second."
    )
    shown = comparison if len(comparison.results) > 1 else None  # against itself, a model is always right
    verdict, layers = Verdict("measured", text), profile(opened.bundle, first)
    write_page(path, f"Speed of {bundle.name}", verdict, opened.bundle, shown, benchmarks, layers=layers)


def _against_fp32(
    bundle: Path,
    options: Mapping[str, Any],
    files: Sequence[Path],
    labelled: LabelledSet | None,
    found: Results | None,
) -> tuple[Detector, Comparison]:
    with Detector(bundle, **options) as detector:
        results = {}
        if detector.precision != "fp32":
            with Detector(detector.bundle, **{**options, "precision": "fp32"}) as reference:
                results["FP32"] = _inspected(reference, labelled.samples if labelled else files)
        results[detector.precision.upper()] = found or _inspected(detector, files)
        return detector, _compare(detector, results, files, labelled)


def _compare(
    detector: Detector, results: Mapping[str, Results], files: Sequence[Path], labelled: LabelledSet | None
) -> Comparison:
    reference, margin = next(iter(results.values())).every, SCORE_MARGIN[detector.precision]
    truth = labelled or pseudo_labels(files, reference, detector.names, detector.thresholds, margin)
    return Comparison(truth, labelled is not None, results, detector.thresholds, detector.settings.bit_depth)


def _timed(bundle: Path, files: Sequence[Path], options: Mapping[str, Any]) -> list[Benchmark]:
    logger.info("Timing each precision for the report.")
    return benchmark_precisions(bundle, files[:_TIMED_FRAMES], runs=_TIMED_RUNS, **options)


def _inspected(detector: Detector, images: Sequence[Path | Sample]) -> Results:
    step = logged_progress(f"Running the bundle in {detector.precision.upper()} for the report", len(images))
    return inspect_images(detector, images, step)


def _identity(file: Path, detector: Detector, data: object, comparison: Comparison) -> list[tuple[str, str]]:
    settings, stored, labelled = detector.settings, detector.bundle.manifest, comparison.labelled
    rows = [
        ("Bundle", f"{file.name}, id {read_bundle(file).id}, in {detector.precision.upper()} on {detector.backend}"),
        ("Thresholds", describe_thresholds(stored, settings)),
    ]
    if settings != stored.settings:
        given = ", ".join(
            f"{name}={detector.options[name]}"
            for name in Settings.__struct_fields__
            if detector.options[name] is not None
        )
        rows.append(
            ("Not stored", f"The bundle does not hold these settings: {given}. Store them with edgesdk configure.")
        )
    if data:
        digest = hashlib.sha256(
            repr([(sample.image.name, sample.labels) for sample in labelled.samples]).encode(errors="replace")
        )
        labels = f"; checksum of its file names and labels {digest.hexdigest()[:16]}" * comparison.has_labels
        split = f" of {labelled.split}" if labelled.split else ""
        rows.append(("Set", f"{_name_of_set(data)}, {len(labelled.samples)} frames{split}{labels}"))
    return rows


def _name_of_set(data: object) -> str:
    return "/".join(Path(str(data)).absolute().parts[-2:])
