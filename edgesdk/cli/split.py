from pathlib import Path
from typing import Any

import click

from edgesdk.cli.options import PATH, json_option
from edgesdk.cli.output import print_json, print_table
from edgesdk.datasets import LabelledSet, split_set


@click.command("split")
@click.argument("data", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="A new folder for the set.")
@click.option("--test", type=float, required=True, help="The share of frames to hold back, such as 0.3.")
@click.option("--val", type=float, default=0.0, help="The share of frames for a val split. Default: none.")
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same splits.")
@click.option("--pool", is_flag=True, help="Deal out the train split too, in a set that has only train and val.")
@json_option
def command(data: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Copy a labelled set, and hold some frames back as a test split.

    Good parts, bad parts and each class keep their proportions, and identical files stay in one split. A set that has
    only train and val keeps its train split, and --test is a share of val. Any other set is dealt out whole.

    \b
    Example:
      edgesdk split labelled -o dealt --test 0.3 --val 0.2
    """
    counts = {name: _counts(split) for name, split in split_set(data, output, **options).items()}
    if as_json:
        print_json({"output": str(output), "splits": counts})
        return
    rows = [(key, *(each[key] for each in counts.values())) for key in ("frames", "good", "bad")]
    classes = [each["labels"] for each in counts.values()]
    rows += [(f"labels of {name}", *(each[name] for each in classes)) for name in classes[0]]
    print_table(rows, header=("", *counts))
    click.echo(f"\nWrote {output}")


def _counts(split: LabelledSet) -> dict[str, Any]:
    bad, labels = sum(sample.is_bad for sample in split.samples), dict.fromkeys(split.names, 0)
    for sample in split.samples:
        for label in sample.labels:
            labels[split.names[label.class_id]] += 1
    return {"frames": len(split.samples), "good": len(split.samples) - bad, "bad": bad, "labels": labels}
