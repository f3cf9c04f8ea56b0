import click

from edgesdk.cli.options import json_option
from edgesdk.cli.output import print_json, print_table
from edgesdk.evaluation.doctor import check_backends, describe_machine
from edgesdk.runtimes.cache import cache_folder


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Show what this machine can run, and what is missing."""
    machine, backends = describe_machine(), check_backends()
    if as_json:
        print_json({"machine": machine, "backends": backends, "cache": str(cache_folder() or "none")})
    else:
        statuses = [
            (f"back end {name}", f"{'ready' if status.usable else 'not usable'}: {status.detail}")
            for name, status in backends.items()
        ]
        print_table([*machine.items(), *statuses, ("cache", str(cache_folder() or "none"))])
    if not any(status.usable for status in backends.values()):
        raise click.ClickException("No back end can run here.")
