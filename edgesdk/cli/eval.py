import shlex
from pathlib import Path
from typing import Any

import click
import msgspec

from edgesdk.bundle.findings import some_of
from edgesdk.bundle.sign_off import Targets
from edgesdk.bundle.summary import describe_by_class
from edgesdk.cli.options import PATH, bundle_argument, detector_options, json_option, report_option, target_options
from edgesdk.cli.output import print_json, print_table, progress
from edgesdk.datasets import load_labelled_set
from edgesdk.detector import Detector
from edgesdk.evaluation import Evaluation
from edgesdk.evaluation.acceptance import STATUSES, checked_targets, targets_in_force
from edgesdk.evaluation.counting import ANY_CLASS
from edgesdk.evaluation.parts import as_written
from edgesdk.evaluation.thresholds import Suggestion, suggest_thresholds
from edgesdk.evaluation.trial import Trial, run_trial
from edgesdk.reports.writing import fresh_page


@click.command("eval")
@bundle_argument
@click.argument("data", type=PATH)
@click.option("--split", default="val", show_default=True, help="The split to score. A set with none is scored whole.")
@target_options
@report_option
@json_option
@detector_options
def command(bundle: Path, data: Path, split: str, report: Path | None, as_json: bool, **options: Any) -> None:
    """Judge a bundle on a labelled set: escapes, false rejects, AUROC, recall and mAP.

    With a target, stored or given here, the status is 0 for a pass, 1 for a failure, and 3 if the set proves neither.
    Precision and recall are those at the working threshold; mAP takes boxes down to a score of 0.001.

    \b
    Example:
      edgesdk eval steel.edge data.yaml --split test --max-escapes 0.02 --max-false-rejects 0.05 --report sign-off.html
    """
    with fresh_page(report, f"Evaluation of {bundle.name}"):
        given = checked_targets(**{name: options.pop(name) for name in Targets.__struct_fields__})
        labelled = load_labelled_set(data, split)
        with Detector(bundle, **options) as detector, progress("Scoring", len(labelled.samples)) as step:
            trial = run_trial(detector, labelled, targets_in_force(detector.bundle.manifest, given), step)
        if report:
            from edgesdk.reports.commands import write_evaluation_page

            write_evaluation_page(report, bundle, detector, data, trial)
    suggestions = suggest_thresholds(trial.results.every, trial.labelled, given, detector.thresholds)
    if as_json:
        print_json({**_as_json(trial, detector), "suggestions": suggestions})
    else:
        _print_trial(trial, detector)
        if suggestions:
            click.echo(f"\nThresholds for {Targets(recall=given.recall).describe()}, with a margin for new frames:")
            _print_suggestions(suggestions)
    if trial.acceptance:
        raise click.exceptions.Exit(STATUSES.get(trial.acceptance.outcome, 0))
    if trial.refused:
        raise click.ClickException(f"The bundle refused {len(trial.refused)} frames, such as {trial.refused[0]}.")


def _as_json(trial: Trial, detector: Detector) -> dict[str, Any]:
    acceptance, samples = trial.acceptance, trial.labelled.samples
    recalls = [check for check in acceptance.checks if check.figure == "recall"] if acceptance else []
    scores = msgspec.to_builtins(trial.scores) if trial.scores else dict.fromkeys(Evaluation.__struct_fields__)
    return {
        "acceptance": acceptance.outcome if acceptance else None,
        "reasons": acceptance.describe() if acceptance else [],
        "targets": acceptance.checks if acceptance else [],
        **scores,
        "images": len(samples),
        "parts": trial.parts.score,
        "auroc": trial.auroc,
        "escaped": [str(file) for file in trial.escaped],
        "falsely_rejected": [str(file) for file in trial.falsely_rejected],
        "refused": [str(file) for file in trial.refused],
        "split": trial.labelled.split,
        "conf": dict(zip(detector.names, as_written(detector.thresholds), strict=True)),
        "bundle_id": detector.bundle_id,
        "recall_target": trial.targets.recall,
        "reaches_target": all(check.outcome != "failed" for check in recalls) if recalls else None,
        "backend": detector.backend,
        "number_format": detector.precision,  # "precision" is taken by the score
    }


def _print_trial(trial: Trial, detector: Detector) -> None:
    if acceptance := trial.acceptance:
        title = "FAILED" if acceptance.outcome == "failed" else acceptance.outcome.capitalize()
        print_table(("" if index else title, line) for index, line in enumerate(acceptance.describe()))
        click.echo()
    rows = [("Parts", trial.describe_parts())]
    for name, files in (("Escaped", trial.escaped), ("Refused", trial.refused)):
        if files:
            rows.append((name, some_of([file.name for file in files], 5)))
    rows += [
        ("Images", f"{len(trial.labelled.samples)} ({trial.labelled.split or 'the whole set'})"),
        ("Thresholds", describe_by_class(detector.settings.conf, detector.names)),
        ("Running", f"{detector.precision} on {detector.backend} ({detector.device})"),
    ]
    if scores := trial.scores:
        print_scores(scores)
        click.echo()
        rows.append(("Matching", f"{scores.compared}, at IoU 0.5"))
        if trial.labelled.has_classes:
            named = f"{_figure(scores.named_correctly)} of those named correctly"
            rows.append(("Any class", f"{_figure(scores.located)} of the boxes located; {named}"))
        if scores.truncated_images:
            rows.append(("Note", f"--max-det cut the boxes for mAP in {scores.truncated_images} images"))
    print_table(rows)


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
    known = [each for each in suggestions if each.conf is not None]
    if pairs := [f"{each.conf:g}" if each.name == ANY_CLASS else f"{each.name}={each.conf:g}" for each in known]:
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
