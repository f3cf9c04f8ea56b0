"""The page of each command that takes --report."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgesdk.bundle import Bundle, read_bundle
from edgesdk.bundle.summary import describe_accuracy, describe_input
from edgesdk.converters.html_report.comparison import Comparison
from edgesdk.converters.html_report.writing import Verdict, write_page
from edgesdk.converters.inputs.samples import labels_for, spread
from edgesdk.datasets import LabelledSet, Sample
from edgesdk.detector import Detector
from edgesdk.errors import DatasetError
from edgesdk.evaluation.benchmark import Benchmark, benchmark_precisions
from edgesdk.evaluation.curves import pseudo_labels
from edgesdk.evaluation.scores import Results, inspect_images
from edgesdk.evaluation.verify import SCORE_MARGIN

logger = logging.getLogger(__name__)

_COMPARED_FRAMES = 500
_TIMED_FRAMES, _TIMED_RUNS = 16, 64


def write_conversion_page(
    path: Path,
    output: Path,
    files: Sequence[Path],
    labelled: LabelledSet | None,
    source: Callable[[Sequence[Path | Sample]], Results],
) -> None:
    """`source` gives what the source model finds in some files."""
    bundle = read_bundle(output)
    manifest, findings = bundle.manifest, bundle.manifest.report
    files = spread(files, _COMPARED_FRAMES)
    try:
        labelled = labelled and labels_for(manifest, LabelledSet(labelled.names, spread(labelled.samples, len(files))))
    except DatasetError as error:
        logger.warning("The report leaves the labels out. %s", error)
        labelled = None
    images: Sequence[Path | Sample] = labelled.samples if labelled else files
    with Detector(bundle.with_manifest(classifier=None)) as detector:
        results = {
            "source model": source(images),
            f"bundle in {detector.precision.upper()}": inspect_images(detector, images),
        }
        comparison = _compare(detector, results, files, labelled)
    box_error, score_error = (
        max(check[key] for check in findings["verification"]) for key in ("box_error", "score_error")
    )
    lines = [
        f"In FP32 the bundle gives the source model's answers: every box within {box_error:.2g} px and every score "
        f"within {score_error:.2g} (0.1 px and 0.001 are allowed)."
    ]
    lines.append(f"The input that was assumed: {describe_input(manifest.geometry, manifest.pixels)}.")
    if findings["accuracy"]:
        lines.append(f"It scores {describe_accuracy(findings['accuracy'])}.")
    for gate in findings["int8"]:
        map50, recall = (gate[key]["after"] - gate[key]["before"] for key in ("map50", "recall"))
        lines.append(
            f"INT8 for {gate['target']}{', simulated,' * gate['simulated']} changes mAP50 by {map50:+.3f} and recall "
            f"by {recall:+.3f} (a fall of {gate['max_drop']:g} is allowed)."
        )
    if manifest.classifier:
        lines.append("The figures by class are the first stage's. For both stages, run edgesdk eval with --report.")
    if not files:
        lines.append("No frames were given, so only a generated one was compared.")
    verdict = Verdict("passed", "\n".join(lines))
    write_page(path, f"Conversion of {output.name}", verdict, bundle, comparison, _timed(output, files, {}))


def write_failure_page(path: Path, output: Path, error: Exception) -> None:
    write_page(path, f"Conversion of {output.name}", Verdict("failed", str(error)))


def write_evaluation_page(
    path: Path, bundle: Path, options: Mapping[str, Any], labelled: LabelledSet, results: Results
) -> None:
    """`results` are those of a detector with these options."""
    files = [sample.image for sample in labelled.samples]
    opened, comparison = _against_fp32(bundle, options, files, labelled, results)
    score = list(comparison.scores.values())[-1]
    text = (
        f"At the working threshold it finds {score.recall:.1%} of {score.boxes} labelled defects, and "
        f"{score.precision:.1%} of its alarms are right. mAP50 is {score.map50:.3f}, on {score.images} frames."
    )
    timings = _timed(bundle, files, options)
    write_page(path, f"Evaluation of {bundle.name}", Verdict("measured", text), opened, comparison, timings)


def write_benchmark_page(
    path: Path, bundle: Path, options: Mapping[str, Any], files: Sequence[Path], benchmarks: Sequence[Benchmark]
) -> None:
    opened, comparison = _against_fp32(bundle, options, files, None, None)
    first = benchmarks[0]
    total = first.latency_ms["total"]
    text = (
        f"In {first.precision.upper()} on {first.backend}, half of the frames take under {total.p50:.1f} ms and 99% "
        f"under {total.p99:.1f} ms. It sustains {first.throughput_fps:.0f} frames a second."
    )
    shown = comparison if len(comparison.results) > 1 else None  # against itself, a model is always right
    write_page(path, f"Speed of {bundle.name}", Verdict("measured", text), opened, shown, benchmarks)


def _against_fp32(
    bundle: Path,
    options: Mapping[str, Any],
    files: Sequence[Path],
    labelled: LabelledSet | None,
    found: Results | None,
) -> tuple[Bundle, Comparison]:
    with Detector(bundle, **options) as detector:
        results = {}
        if detector.precision != "fp32":
            with Detector(detector.bundle, **{**options, "precision": "fp32"}) as reference:
                results["FP32"] = inspect_images(reference, labelled.samples if labelled else files)
        results[detector.precision.upper()] = found or inspect_images(detector, files)
        return detector.bundle, _compare(detector, results, files, labelled)


def _compare(
    detector: Detector, results: Mapping[str, Results], files: Sequence[Path], labelled: LabelledSet | None
) -> Comparison:
    reference, margin = next(iter(results.values())).every, SCORE_MARGIN[detector.precision]
    truth = labelled or pseudo_labels(files, reference, detector.names, detector.thresholds, margin)
    return Comparison(truth, labelled is not None, results, detector.thresholds, detector.bit_depth)


def _timed(bundle: Path, files: Sequence[Path], options: Mapping[str, Any]) -> list[Benchmark]:
    return benchmark_precisions(bundle, spread(files, _TIMED_FRAMES), runs=_TIMED_RUNS, **options)
