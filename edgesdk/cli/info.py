from pathlib import Path

import click

from edgesdk.bundle import read_bundle
from edgesdk.bundle.summary import bundle_rows
from edgesdk.cli.options import bundle_argument, json_option
from edgesdk.cli.output import print_json, print_table


@click.command("info")
@bundle_argument
@json_option
def command(bundle: Path, as_json: bool) -> None:
    """Show what a bundle holds."""
    held = read_bundle(bundle).manifest
    if as_json:
        print_json(held)
        return
    tools = ", ".join(f"{tool} {version}" for tool, version in held.tools.items())
    print_table([*bundle_rows(held, held.report), ("Made with", tools)])
