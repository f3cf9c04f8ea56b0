import shlex
from pathlib import Path
from typing import Any

import click
import msgspec

from edgesdk.bundle.summary import describe_thresholds
from edgesdk.cli.options import PATH, bundle_argument, detector_options, json_option, report_option
from edgesdk.cli.output import print_json, print_table, progress
from edgesdk.datasets import load_labelled_set
from edgesdk.detector import Detector
from edgesdk.evaluation import Evaluation, evaluate
from edgesdk.evaluation.curves import Suggestion, suggest_thresholds
from edgesdk.evaluation.scores import describe_target, inspect_images, scorable


@click.command("eval")
@bundle_argument
@click.argument("data", type=PATH)
@click.option("--split", default="val", show_default=True, help="The split to score. A set with none is scored whole.")
@click.option(
    "--recall",
    type=click.FloatRange(0, 1, min_open=True),
    help="The recall that each class should reach, such as 0.95. Thresholds that reach it are suggested.",
)
@report_option
@json_option
@detector_options
def command(
    bundle: Path, data: Path, split: str, recall: float | None, report: Path | None, as_json: bool, **options: Any
) -> None:
    """Measure precision, recall and mAP on a labelled set.

    DATA is a YOLO data.yaml, a COCO JSON file, or the folder of a YOLO, VOC or COCO set. Precision and recall are
    those at the working threshold, which is the bundle's or --conf; mAP takes boxes down to a score of 0.001.

    \b
    Example:
      edgesdk eval steel.edge data.yaml --report sign-off.html
    """
    labelled = load_labelled_set(data, split)
    with Detector(bundle, **options) as detector, progress("Scoring", len(labelled.samples)) as step:
        labelled = scorable(labelled, detector.names)
        results = inspect_images(detector, labelled.samples, step)
    result = evaluate(results.every, labelled, conf=detector.thresholds, working=results.working)
    suggestions = suggest_thresholds(results.every, labelled, recall) if recall else []
    target = recall or detector.bundle.manifest.recall_target
    if report:
        from edgesdk.reports.commands import write_evaluation_page

        write_evaluation_page(report, bundle, options, data, labelled, results, target)
    conf = {name: round(value, 6) for name, value in zip(detector.names, detector.thresholds.tolist(), strict=True)}
    if as_json:
        # "precision" is taken by the score.
        running = {"backend": detector.backend, "number_format": detector.precision}
        print_json(
            {
                **msgspec.to_builtins(result),
                "split": labelled.split,
                "conf": conf,
                "bundle_id": detector.bundle_id,
                "recall_target": target,
                "reaches_target": not result.under_recall(target) if target else None,
                **running,
                "suggestions": suggestions,
            }
        )
        return
    print_scores(result)
    click.echo()
    named = (
        f"{_figure(result.located)} of the boxes located; {_figure(result.named_correctly)} of those named correctly"
    )
    rows = [
        ("Images", f"{result.images} ({labelled.split or 'the whole set'})"),
        ("Thresholds", describe_thresholds(detector.bundle.manifest, detector.settings)),
        ("Matching", f"{result.compared}, at IoU 0.5"),
        ("Any class", named),
        (
            "Parts",
            f"{result.parts.bad_let_through} of {result.parts.bad} bad parts let through; "
            f"{result.parts.good_rejected} of {result.parts.good} good parts rejected",
        ),
        *[("Target", describe_target(result, target or 0))] * bool(target),
        ("Running", f"{detector.precision} on {detector.backend} ({detector.device})"),
    ]
    if result.truncated_images:
        rows.append(("Note", f"--max-det cut the boxes for mAP in {result.truncated_images} images"))
    print_table(rows)
    if suggestions:
        click.echo(f"\nThresholds for a recall of {recall:g}:")
        _print_suggestions(suggestions)


def _print_suggestions(suggestions: list[Suggestion]) -> None:
    rows = [
        (
            each.name,
            "not reached" if each.conf is None else _figure(each.conf),
            _figure(each.recall),
            _figure(each.precision),
        )
        for each in suggestions
    ]
    print_table(rows, header=("class", "conf", "recall", "precision"))
    if pairs := [f"{each.name}={each.conf:g}" for each in suggestions if each.conf is not None]:
        click.echo(f"\n--conf {shlex.quote(','.join(pairs))}")


def print_scores(result: Evaluation) -> None:
    classes = [(score.name, score) for score in result.classes if score.boxes or score.detections]
    scores: list[tuple[str, Any]] = [("all", result), *classes]
    rows = [(name, s.boxes, *map(_figure, (s.precision, s.recall, s.map50, s.map))) for name, s in scores]
    rows += [(f"({size})", "", "", "", _figure(s.map50), _figure(s.map)) for size, s in result.sizes.items()]
    if upright := result.upright_boxes:
        rows.append(("(upright boxes)", "", "", "", _figure(upright.map50), _figure(upright.map)))
    print_table(rows, header=("class", "boxes", "precision", "recall", "mAP50", "mAP50-95"))


def _figure(share: float | None) -> str:
    return "-" if share is None else f"{share:.3f}"
