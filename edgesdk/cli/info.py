from pathlib import Path

import click
import msgspec

from edgesdk.bundle import read_bundle
from edgesdk.bundle.summary import bundle_rows
from edgesdk.cli.options import bundle_argument, json_option
from edgesdk.cli.output import print_json, print_table


@click.command("info")
@bundle_argument
@json_option
def command(bundle: Path, as_json: bool) -> None:
    """Show what a bundle holds.

    \b
    Example:
      edgesdk info steel.edge
    """
    opened = read_bundle(bundle)
    held = opened.manifest
    if as_json:
        print_json({"bundle_id": opened.id, **msgspec.to_builtins(held), **held.as_documented()})
        return
    tools = ", ".join(f"{tool} {version}" for tool, version in held.tools.items())
    print_table([("Bundle id", opened.id), *bundle_rows(held), ("Made with", tools)])
