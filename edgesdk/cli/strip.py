"""`predict --strip`: image files as the chunks of one strip."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from edgesdk.cli import records
from edgesdk.cli.destinations import Destinations
from edgesdk.cli.inputs import Input
from edgesdk.cli.output import print_json, progress
from edgesdk.cli.pictures import write_crops
from edgesdk.detector import Detector
from edgesdk.errors import OptionError
from edgesdk.images.numbering import in_strip_order
from edgesdk.inference.strip.parts import StripPart

logger = logging.getLogger(__name__)

_COLUMNS = (
    *("status", "class_id", "class_name", "confidence", "x1", "y1", "x2", "y2", "continuing", "truncated", "area"),
    *("position_mm", "width_mm", "height_mm", "area_mm2", "crop", "error", "bundle_id", "time"),
)


def inspect_chunks(
    detector: Detector,
    inputs: Sequence[Input],
    destinations: Destinations,
    as_json: bool,
    csv: Path | None,
    crops: Path | None,
    **other_outputs: Path | None,
) -> None:
    if refused := [name for name, path in other_outputs.items() if path]:
        raise OptionError(f"--{refused[0]} is for single frames. With --strip, use --csv, --json or --crops.")
    if len(files := [each for each in inputs if isinstance(each, Path)]) < len(inputs):
        raise OptionError("--strip takes image files and folders, and no videos or cameras.")
    csv, crops = csv and destinations.file(csv), crops and destinations.numbered_in(crops, ".png")
    destinations.clear()
    defects = gaps = missed = end = 0
    with contextlib.ExitStack() as opened:
        write_rows = opened.enter_context(records.csv_table(csv, _COLUMNS)) if csv else list
        step = opened.enter_context(progress("Inspecting", len(files)))

        def chunks() -> Iterator[Path | None]:
            for file in in_strip_order(files):
                yield file
                if file:
                    step()

        for number, part in enumerate(detector.strip(chunks())):
            rows = _rows(part, crops, f"{number:06d}")
            write_rows(row | records.stamp(part.bundle_id, part.time) for row in rows)
            _print(part, rows, as_json)
            defects, gaps = defects + len(rows) * (not part.error), gaps + bool(part.error)
            missed, end = missed + part.uninspected_rows, part.first_row + part.rows
        # A run that was cut short lacks this row.
        write_rows([{"status": "end", "y2": end, "bundle_id": detector.bundle_id}])
    logger.info("%d defects in %d rows.", defects, end - missed)
    if gaps:
        raise click.ClickException(f"{gaps} chunks, of {missed} rows together, were not inspected.")


def _rows(part: StripPart, crops: Path | None, prefix: str) -> list[dict[str, object]]:
    """With y counted from the start of the strip."""
    if part.error:
        return [{"status": "error", "y1": part.first_row, "y2": part.first_row + part.rows, "error": part.error}]
    found = part.detections
    rows = list(records.box_rows(found, part.first_row))
    for row, top in zip(rows, found.xyxy[:, 1].tolist(), strict=True):
        row |= {"position_mm": round((part.first_row + top) * found.pixel_size[1], 3)} if found.pixel_size else {}
    if crops:
        for row, file in zip(rows, write_crops(crops, prefix, part.crops(), found.class_name.tolist()), strict=True):
            row["crop"] = str(file)
    return rows


def _print(part: StripPart, rows: list[dict[str, object]], as_json: bool) -> None:
    if part.error:
        click.echo(f"Error: {part.error}", err=True)
    if as_json:
        outcome: dict[str, Any] = (
            {"error": str(part.error), "uninspected_rows": part.rows} if part.error else part.detections.to_dict()
        )
        for box, row in zip([] if part.error else outcome["detections"], rows, strict=False):
            box |= {name: row[name] for name in ("position_mm", "crop") if name in row}
        print_json({"first_row": part.first_row, **records.stamp(part.bundle_id, part.time), **outcome})
    elif not part.error:
        for row in rows:
            size = "; {width_mm:.4g} x {height_mm:.4g} mm, at {position_mm:.1f} mm" * ("position_mm" in row)
            line = "rows {y1:.0f} to {y2:.0f}, columns {x1:.0f} to {x2:.0f}: {class_name} {confidence:.2f}" + size
            click.echo(line.format(**row) + " (continues)" * bool(row["continuing"]))
