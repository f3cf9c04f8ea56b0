"""`predict --strip`: image files as the chunks of one strip."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from edgesdk.cli.output import print_json, progress
from edgesdk.detector import Detector
from edgesdk.errors import OptionError
from edgesdk.images.numbering import in_strip_order
from edgesdk.inference.strip.parts import StripPart
from edgesdk.writers import strip_writer
from edgesdk.writers.destinations import Input
from edgesdk.writers.text import Row, stamp

logger = logging.getLogger(__name__)


def inspect_chunks(detector: Detector, inputs: Sequence[Input], as_json: bool, **outputs: Any) -> None:
    if refused := [name for name in ("save", "coco", "yolo") if outputs.pop(name)]:
        raise OptionError(f"--{refused[0]} is for single frames. With --strip, use --csv, --json or --crops.")
    if len(files := [each for each in inputs if isinstance(each, Path)]) < len(inputs):
        raise OptionError("--strip takes image files and folders, and no videos or cameras.")
    defects = gaps = missed = end = 0
    with strip_writer(detector, files, **outputs) as write, progress("Inspecting", len(files)) as step:

        def chunks() -> Iterator[Path | None]:
            for file in in_strip_order(files):
                yield file
                if file:
                    step()

        for part in detector.strip(chunks()):
            rows, end = write(part), part.first_row + part.rows
            if part.error:
                click.echo(f"Error: {part.error}", err=True)
                gaps, missed = gaps + 1, missed + part.rows
            else:
                defects += len(rows)
            if as_json:
                print_json({"first_row": part.first_row, **stamp(part.bundle_id, part.time), **_outcome(part, rows)})
            elif not part.error:
                click.echo("".join(map(_line, rows)), nl=False)
    logger.info("%d defects in %d rows.", defects, end - missed)
    if gaps:
        raise click.ClickException(f"{gaps} chunks, of {missed} rows together, were not inspected.")


def _outcome(part: StripPart, rows: list[Row]) -> dict[str, Any]:
    if part.error:
        return {"error": str(part.error), "uninspected_rows": part.rows}
    outcome = part.detections.to_dict()
    for box, row in zip(outcome["detections"], rows, strict=True):
        box |= {name: row[name] for name in ("position_mm", "crop") if name in row}
    return outcome


def _line(row: Row) -> str:
    line = "rows {y1:.0f} to {y2:.0f}, columns {x1:.0f} to {x2:.0f}: {class_name} {confidence:.2f}"
    if "position_mm" in row:
        line += "; {width_mm:.4g} x {height_mm:.4g} mm, at {position_mm:.1f} mm"
    return line.format(**row) + (" (continues)\n" if row["continuing"] else "\n")
