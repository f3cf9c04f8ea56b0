"""The pages of `convert`, `eval` and `bench`."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import Manifest
from edgesdk.bundle.pruning_summary import pruning_rows
from edgesdk.bundle.settings import Settings
from edgesdk.bundle.summary import bundle_rows, describe_input, setting_rows
from edgesdk.datasets import LabelledSet, Sample
from edgesdk.detector import Detector
from edgesdk.errors import DatasetError
from edgesdk.evaluation.benchmark import Benchmark, benchmark_precisions
from edgesdk.evaluation.counting import inspected_files
from edgesdk.evaluation.curves import pseudo_labels
from edgesdk.evaluation.scores import Results, inspect_images
from edgesdk.evaluation.trial import Trial, run_trial
from edgesdk.evaluation.verify import SCORE_MARGIN
from edgesdk.reports.comparison import Comparison
from edgesdk.reports.writing import LayerCost, Verdict, name_of_set, render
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
    every = max(math.ceil(len(files) / _COMPARED_FRAMES), 1)
    files, trial = files[::every], None
    with Detector(output) as detector:
        manifest, name = detector.bundle.manifest, f"bundle in {detector.precision.upper()}"
        try:
            if labelled:
                some = dataclasses.replace(labelled, samples=labelled.samples[::every])
                trial = run_trial(detector, some, manifest.targets, _progress(detector, files))
        except DatasetError as error:
            logger.warning("The report leaves the labels out. %s", error)
        results = {name: trial.results if trial else inspect_images(detector, files, _progress(detector, files))}
    if not (detector.settings.tile or manifest.classifier):  # the source model has neither
        results = {"source model": source(trial.labelled.samples if trial else files), **results}
    comparison = _compare(detector, results, files, trial)
    lines = _conversion_lines(manifest, has_frames=bool(files))
    if manifest.report.failed_on_labels:
        verdict = Verdict("failed", ["It fails on your labels, and was written because of --insist.", *lines])
    elif trial and trial.acceptance:
        verdict = Verdict(trial.acceptance.outcome, [*trial.acceptance.describe(), *lines])
    elif manifest.targets:
        verdict = Verdict("not proven", ["The targets need labelled frames: run edgesdk eval.", *lines])
    else:
        verdict = Verdict(
            "measured" if manifest.report.pruning else "verified", [*lines, *(_figures(trial) if trial else [])]
        )
    identity, timings = _identity(output, detector, data, comparison), _timed(output, files, {})
    _write(path, f"Conversion of {output.name}", verdict, detector, comparison, timings, identity=identity, trial=trial)


def write_evaluation_page(path: Path, bundle: Path, detector: Detector, data: Path, trial: Trial) -> None:
    samples = trial.labelled.samples
    results = {**_in_fp32(detector, samples), detector.precision.upper(): trial.results}
    comparison, lines = _compare(detector, results, [], trial), _figures(trial)
    if overrides := _overrides(detector):
        lines.append(f"The bundle does not hold these settings: {overrides}. Store them with edgesdk configure.")
    if acceptance := trial.acceptance:
        verdict = Verdict(acceptance.outcome, [*acceptance.describe(), *lines])
    else:
        verdict = Verdict("measured", [*lines, "For a verdict, set targets: --max-escapes and --max-false-rejects."])
    timings = _timed(bundle, inspected_files(samples, trial.results.working), detector.options)
    identity = _identity(bundle, detector, data, comparison)
    _write(path, f"Evaluation of {bundle.name}", verdict, detector, comparison, timings, identity=identity, trial=trial)


def write_benchmark_page(
    path: Path,
    bundle: Path,
    options: Mapping[str, Any],
    files: Sequence[Path],
    benchmarks: Sequence[Benchmark],
    profile: Callable[[Bundle, Benchmark], Sequence[LayerCost]],
) -> None:
    with Detector(bundle, **options) as detector:
        comparison = None  # against itself, a model is always right
        if results := _in_fp32(detector, files):
            results[detector.precision.upper()] = inspect_images(detector, files)
            comparison = _compare(detector, results, files, None)
    first = benchmarks[0]
    total = first.latency_ms["total"]
    text = (
        f"In {first.precision.upper()} on {first.backend}, half of the frames take under {total.p50:.1f} ms and 99% "
        f"under {total.p99:.1f} ms. It sustains {first.throughput_fps:.0f} frames a second."
    )
    verdict, layers = Verdict("measured", [text]), profile(detector.bundle, first)
    _write(path, f"Speed of {bundle.name}", verdict, detector, comparison, benchmarks, layers=layers)


def _write(
    path: Path,
    title: str,
    verdict: Verdict,
    detector: Detector,
    comparison: Comparison | None,
    benchmarks: Sequence[Benchmark],
    *,
    identity: Sequence[tuple[str, str]] = (),
    trial: Trial | None = None,
    layers: Sequence[LayerCost] = (),
) -> None:
    """`identity` says which model and which set the page is about."""
    from edgesdk.reports import figures  # matplotlib is slow to import, and most conversions want no page

    manifest, plots = detector.bundle.manifest, {}
    with figures.plotting():
        if comparison and trial and trial.parts.score.bad and trial.parts.score.good:
            plots["parts"] = figures.escapes_against_false_rejects(comparison, trial.targets)
        if comparison and comparison.labelled.has_boxes:
            plots |= {"curves": figures.precision_recall(comparison), "confusion": figures.confusion_matrix(comparison)}
        plots["latency"] = figures.latency_histograms(benchmarks)
        if layers:
            plots["layers"] = figures.layer_costs(layers)
    render(
        path,
        "page.html",
        title,
        verdict,
        bundle_id=detector.bundle_id,
        manifest=manifest,
        identity=identity,
        trial=trial,
        comparison=comparison,
        plots=plots,
        rows=bundle_rows(manifest),
        benchmarks=msgspec.to_builtins(benchmarks),
        most_classes=figures.MOST_CLASSES,
    )


def _figures(trial: Trial) -> list[str]:
    lines = [f"On {len(trial.labelled.samples)} frames: {trial.describe_parts()}."]
    if scores := trial.scores:
        lines.append(
            f"At the working threshold it finds {scores.recall:.1%} of {scores.boxes} labelled defects, and "
            f"{scores.precision:.1%} of its alarms are right. mAP50 is {scores.map50:.3f}."
        )
    if trial.refused:
        lines.append(f"It refused {len(trial.refused)} of the frames. Each counts as an escape or as a false reject.")
    return lines


def _conversion_lines(manifest: Manifest, has_frames: bool) -> list[str]:
    box_error = max(check.box_error for check in manifest.report.verification)
    score_error = max(check.score_error for check in manifest.report.verification)
    pruning = manifest.report.pruning
    claim = "Before it was pruned, the network gave" if pruning else "In FP32 the bundle gives"
    lines = [
        *(f"{name}: {text}." for name, text in (pruning_rows(pruning, manifest.names) if pruning else [])),
        f"{claim} the source model's answers: every box within {box_error:.2g} px and every score "
        f"within {score_error:.2g} (0.1 px and 0.001 are allowed).",
        f"The input that was assumed: {describe_input(manifest.geometry, manifest.pixels)}.",
        *(f"INT8 for {gate.target} is within its budget: see its gate below." for gate in manifest.report.int8),
        *manifest.report.int8_notes,
    ]
    return lines if has_frames else [*lines, "No frames were given, so only a generated one was compared."]


def _in_fp32(detector: Detector, images: Sequence[Path | Sample]) -> dict[str, Results]:
    """Nothing if the detector runs in FP32 itself."""
    if detector.precision == "fp32":
        return {}
    with Detector(detector.bundle, **{**detector.options, "precision": "fp32"}) as reference:
        return {"FP32": inspect_images(reference, images, _progress(reference, images), count_refusals=True)}


def _compare(
    detector: Detector, results: Mapping[str, Results], files: Sequence[Path], trial: Trial | None
) -> Comparison:
    reference, margin = next(iter(results.values())).every, SCORE_MARGIN[detector.precision]
    truth = trial.labelled if trial else pseudo_labels(files, reference, detector.names, detector.thresholds, margin)
    return Comparison(truth, trial is not None, results, detector.thresholds, detector.settings.bit_depth)


def _timed(bundle: Path, files: Sequence[Path], options: Mapping[str, Any]) -> list[Benchmark]:
    logger.info("Timing each precision for the report.")
    given = {name: value for name, value in options.items() if value is not None}
    return benchmark_precisions(bundle, files[:_TIMED_FRAMES], runs=_TIMED_RUNS, **given)


def _progress(detector: Detector, images: Sequence[object]) -> Callable[[], None]:
    return logged_progress(f"Running the bundle in {detector.precision.upper()} for the report", len(images))


def _overrides(detector: Detector) -> str:
    own, stored = detector.settings, detector.bundle.manifest.settings
    changed = (name for name in Settings.__struct_fields__ if getattr(own, name) != getattr(stored, name))
    return ", ".join(f"{name}={detector.options[name]}" for name in changed if detector.options[name] is not None)


def _identity(file: Path, detector: Detector, data: object, comparison: Comparison) -> list[tuple[str, str]]:
    labelled = comparison.labelled
    rows = [
        ("Bundle", f"{file.name}, id {detector.bundle_id}, in {detector.precision.upper()} on {detector.backend}"),
        *setting_rows(detector.bundle.manifest, detector.settings),
    ]
    if overrides := _overrides(detector):
        rows.append(("Not stored", overrides))
    if data:
        text = f"{name_of_set(data)}, {len(labelled.samples)} frames"
        if labelled.split:
            text += f" of {labelled.split}"
        if comparison.has_labels:
            content = repr([(sample.image.name, sample.is_bad, sample.labels) for sample in labelled.samples])
            digest = hashlib.sha256(content.encode(errors="replace")).hexdigest()
            text += f"; checksum of its file names and labels {digest[:16]}"
        rows.append(("Set", text))
    return rows
