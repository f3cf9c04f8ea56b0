import json
from pathlib import Path
from typing import Any

import click
import msgspec

from edgesdk.cli.options import PATH, json_option
from edgesdk.cli.output import print_json, print_table
from edgesdk.evaluation.doctor import check_backends, describe_machine
from edgesdk.evaluation.hardware_test import Trial, run_trials, without_private_words
from edgesdk.runtimes.cache import cache_folder
from edgesdk.runtimes.step_down import remembered_step_downs
from edgesdk.system.files import has_content, write_atomically

_REPORT_START = b'{\n  "edgesdk_test"'


@click.command("doctor")
@click.option("--test", is_flag=True, help="Also verify and time the demo model on every back end, and write a report.")
@click.option("-o", "--output", type=PATH, default="edgesdk-test.json", show_default=True, help="The report of --test.")
@json_option
def command(test: bool, output: Path, as_json: bool) -> None:
    """Show what this machine can run, and what is missing.

    \b
    Example:
      edgesdk doctor --test
    """
    if test and (output.is_dir() or (has_content(output) and not output.read_bytes().startswith(_REPORT_START))):
        raise click.ClickException(f"{output} exists and is no earlier report. Name another file with --output.")
    machine, backends, step_downs = describe_machine(), check_backends(), remembered_step_downs()
    cache = str(cache_folder() or "none")
    facts: dict[str, Any] = {"machine": machine, "backends": backends, "step_downs": step_downs, "cache": cache}
    if not as_json:
        statuses = [
            (f"back end {name}", f"{'ready' if status.usable else 'not usable'}: {status.detail}")
            for name, status in backends.items()
        ]
        print_table([*machine.items(), *statuses, *(("stepped down", each) for each in step_downs), ("cache", cache)])
    trials = list(run_trials()) if test else []
    if test:
        facts["trials"] = trials
        # Remembered steps are about the user's own models, whose layers they may name.
        report = {"edgesdk_test": 1, "machine": machine, "backends": backends, "trials": trials}
        write_atomically(output, json.dumps(without_private_words(msgspec.to_builtins(report)), indent=2).encode())
    if as_json:
        print_json(facts)
    elif test:
        click.echo()
        print_table(
            (row for trial in trials for row in _rows(trial)), ("back end", "precision", "path", "ms", "result")
        )
        click.echo(f"\nThe report is in {output}. It holds none of your frames, models, folders or names.")
    if not any(status.usable for status in backends.values()):
        raise click.ClickException("No back end can run here.")
    if not all(trial.passed for trial in trials):
        raise click.ClickException(f"Some tests failed. Please send us {output}.")


def _rows(trial: Trial) -> list[tuple[str, ...]]:
    where = f"{trial.backend} on {trial.device}", trial.precision
    rows: list[tuple[str, ...]] = []
    for name, path in trial.paths.items():
        result = "passed" if path["passed"] else f"FAILED: {path['verdict']}"
        if path["passed"] and not path["independent"]:
            result += ", but no other back end is here to compare with"
        rows.append((*where, name, f"{path['latency_ms']['p50']:.2f}" if "latency_ms" in path else "", result))
    if trial.exit_status != 0:
        rows.append((*where, "", "", f"FAILED: its process ended with status {trial.exit_status}"))
    return rows
