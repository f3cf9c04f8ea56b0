import functools
from pathlib import Path
from typing import Any

import click

from edgesdk.cli.options import PATH, detector_options, json_option, report_option
from edgesdk.cli.output import print_json, print_table, progress
from edgesdk.detector import Detector
from edgesdk.evaluation.changes import BundleChanges, compare_bundles


@click.command("compare")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.argument("data", type=PATH)
@click.option("--split", default="val", show_default=True, help="The split of a labelled set to use.")
@click.option("--max-drop", default=0.01, show_default=True, help="The drop in recall beyond which the command fails.")
@report_option
@json_option
@detector_options
def command(
    old: Path, new: Path, data: Path, split: str, max_drop: float, report: Path | None, as_json: bool, **options: Any
) -> None:
    """Show what a new bundle loses and gains.

    DATA is a labelled set or a folder of frames. Each bundle runs at its own stored settings. The status is non-zero
    if recall drops by more than --max-drop, or if that of one class drops by more than 0.1.

    \b
    Example:
      edgesdk compare old.edge new.edge data.yaml --max-drop 0.01
    """
    with Detector(old, **options) as before, Detector(new, **options) as after:
        bar = functools.partial(progress, "Comparing")
        changes, frames = compare_bundles(before, after, data, split=split, max_drop=max_drop, progress=bar)
    if report:
        from edgesdk.reports.commands import write_changes_page

        write_changes_page(report, [(old, before), (new, after)], data, changes, frames)
    if as_json:
        print_json(changes)
    else:
        _print_changes(changes)
    if not changes.passed:
        raise click.exceptions.Exit(1)


def _print_changes(changes: BundleChanges) -> None:
    truth = "labels" if changes.has_labels else "the old bundle's clear detections, since there are no labels"
    sides = (("Old", changes.old), ("New", changes.new))
    print_table(
        [
            ("Passed" if changes.passed else "FAILED", changes.verdict),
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
