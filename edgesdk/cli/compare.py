import functools
from pathlib import Path
from typing import Any

import click

from edgesdk.bundle.sign_off import Targets
from edgesdk.cli.options import PATH, detector_options, json_option, report_option, target_options
from edgesdk.cli.output import print_json, print_table, progress
from edgesdk.detector import Detector
from edgesdk.evaluation.acceptance import STATUSES, checked_targets
from edgesdk.evaluation.changes import BundleChanges, compare_bundles
from edgesdk.reports.writing import fresh_page


@click.command("compare")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.argument("data", type=PATH)
@click.option("--split", default="val", show_default=True, help="The split of a labelled set to use.")
@click.option("--max-drop", default=0.01, show_default=True, help="The loss that is allowed in each figure.")
@target_options
@report_option
@json_option
@detector_options
def command(
    old: Path, new: Path, data: Path, split: str, max_drop: float, report: Path | None, as_json: bool, **options: Any
) -> None:
    """Show what a new bundle loses and gains.

    DATA is a labelled set or a folder of frames. Each bundle runs at its own stored settings. The status is 1 if
    recall drops by more than --max-drop, or if the new bundle is clearly worse in escapes, false rejects, false alarms
    or mAP50, or fails a stored target. It is 3 if a target that you give here is not proven.

    \b
    Example:
      edgesdk compare old.edge new.edge data.yaml --max-drop 0.01
    """
    with fresh_page(report, "Change of bundle"):
        targets = checked_targets(**{name: options.pop(name) for name in Targets.__struct_fields__})
        with Detector(old, **options) as before, Detector(new, **options) as after:
            bar = functools.partial(progress, "Comparing")
            compared = compare_bundles(
                before, after, data, split=split, max_drop=max_drop, targets=targets, progress=bar
            )
        if report:
            from edgesdk.reports.changes import write_changes_page

            write_changes_page(report, [(old, before), (new, after)], data, compared)
    if as_json:
        print_json(compared.changes)
    else:
        _print_changes(compared.changes, compared.outcome)
    raise click.exceptions.Exit(STATUSES.get(compared.outcome, 0))


def _print_changes(changes: BundleChanges, outcome: str) -> None:
    click.echo(f"{'FAILED' if outcome == 'failed' else outcome.capitalize()}: {changes.verdict}\n")
    truth = "labels" if changes.has_labels else "the old bundle's clear detections, since there are no labels"
    sides = (("Old", changes.old), ("New", changes.new))
    print_table(
        [
            *(("Target", check.describe()) for check in changes.targets),
            ("Frames", f"{changes.changed_frames} of {changes.frames} changed; compared with {truth}"),
            *(
                (name, f"{side.median_ms:g} ms a frame, in {side.precision} on {side.backend}; id {side.bundle_id}")
                for name, side in sides
            ),
        ]
    )
    click.echo()
    rows = [
        (
            *(each.name, each.boxes, each.lost, each.gained),
            f"{each.found_before / each.boxes:.3f} to {each.found_after / each.boxes:.3f}" if each.boxes else "-",
            f"{each.false_alarms_before} to {each.false_alarms_after}" if changes.has_labels else "-",
        )
        for each in (changes.total, *changes.classes)
    ]
    print_table(rows, header=("class", "boxes", "lost", "gained", "recall", "false alarms"))
