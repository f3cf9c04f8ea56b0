from pathlib import Path
from typing import Any

import click

import edgesdk
from edgesdk.bundle import read_bundle
from edgesdk.bundle.summary import result_rows, setting_rows
from edgesdk.cli.options import PATH, bundle_argument, json_option, setting_options, target_options
from edgesdk.cli.output import print_json, print_table


@click.command("configure")
@bundle_argument
@click.option("-o", "--output", type=PATH, required=True, help="The bundle to write. It may be the same file.")
@setting_options
@target_options
@click.option("--data", type=PATH, help="A labelled set to choose thresholds on, or frames to gate INT8 again.")
@click.option("--max-drop", type=float, help="The most that INT8 may cost in mAP50 and in recall. Default: as before.")
@click.option("--time-limit", default=600.0, show_default=True, help="Seconds to search for INT8 within that budget.")
@click.option("--int8/--no-int8", default=True, help="Keep the bundle's INT8, or leave it out.")
@json_option
def command(bundle: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Store a station's settings in a bundle.

    Every program that opens the new bundle then uses them. Settings that you do not give stay as they are. With
    targets and --data, the thresholds are chosen for the targets, with a margin for new frames.

    \b
    Example:
      edgesdk configure steel.edge -o line3.edge --max-escapes 0.02 --max-false-rejects 0.05 --data data.yaml
    """
    manifest, bundle_id = edgesdk.configure(bundle, output, **options), read_bundle(output).id
    if as_json:
        stored = {**manifest.as_documented(), "settings": manifest.settings, "int8": manifest.report.int8}
        chosen = {"targets": manifest.targets, "trade_off": manifest.report.trade_off}
        print_json({"bundle_id": bundle_id, **stored, **chosen})
    else:
        print_table(
            [("Wrote", f"{output}, id {bundle_id}"), *setting_rows(manifest, manifest.settings), *result_rows(manifest)]
        )
