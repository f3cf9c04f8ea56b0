from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from edgesdk.cli.inputs import image_files
from edgesdk.cli.options import PATH, bundle_argument, detector_options, json_option
from edgesdk.cli.output import print_json, print_table, progress
from edgesdk.detector import Detector
from edgesdk.evaluation.verify import check_device


@click.command("verify")
@bundle_argument
@click.argument("frames", type=PATH, nargs=-1, required=True)
@json_option
@detector_options
def command(bundle: Path, frames: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Check this machine's answers on real frames.

    Compares this back end and precision with the bundle's FP32 graph. The status is non-zero if they disagree.

    \b
    Example:
      edgesdk verify steel.edge frames/
    """
    files = image_files(frames)
    with Detector(bundle, **options) as detector, progress("Comparing", len(files)) as step:

        def counted() -> Iterator[Path]:
            for file in files:
                yield file
                step()

        check = check_device(detector, counted())
    if as_json:
        print_json(check)
    else:
        errors = f"{check.box_error:.2g} px in a box and {check.score_error:.2g} in a score, among the cells before NMS"
        if check.precision != "fp32":
            errors += ". Below FP32 this does not decide: a final box must keep its class and an IoU of 0.5"
        print_table(
            [
                ("Passed" if check.passed else "FAILED", check.verdict),
                ("Compared", f"{check.precision} on {check.backend} with fp32 on {check.reference_backend}"),
                ("Frames", f"{check.frames}, with {check.boxes} boxes: {check.lost} lost, {check.invented} extra"),
                ("Largest error", errors),
            ]
        )
    if not check.passed:
        raise click.exceptions.Exit(1)
