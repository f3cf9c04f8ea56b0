"""The defects of a strip as a CSV file and as pictures."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from edgesdk.detector import Detector
from edgesdk.inference.strip.parts import StripPart
from edgesdk.writers.destinations import Destinations, Place
from edgesdk.writers.pictures import write_crops
from edgesdk.writers.text import Row, box_rows, csv_table, stamp

_COLUMNS = (
    *("status", "class_id", "class_name", "confidence", "x1", "y1", "x2", "y2", "continuing", "truncated", "area"),
    *("position_mm", "width_mm", "height_mm", "area_mm2", "crop", "error", "bundle_id", "time"),
)


@contextlib.contextmanager
def strip_writer(
    detector: Detector,
    source: Sequence[Path] = (),
    *,
    csv: Place | None = None,
    crops: Place | None = None,
    overwrite: bool = False,
    keep: Sequence[Path] = (),
) -> Iterator[Callable[[StripPart], list[Row]]]:
    """Yields a function that writes a part of `detector.strip`, and returns its rows. See `frame_writer`."""
    destinations, numbers, end = Destinations(source, overwrite, keep), itertools.count(), 0
    table = csv_table(destinations.file(csv), _COLUMNS) if csv else contextlib.nullcontext(lambda rows: None)
    folder = destinations.numbered_in(crops, ".png") if crops else None
    destinations.clear()
    with table as write_rows:

        def write(part: StripPart) -> list[Row]:
            nonlocal end
            rows, end = _rows(part, folder, next(numbers)), part.first_row + part.rows
            write_rows([row | stamp(part.bundle_id, part.time) for row in rows])
            return rows

        yield write
        write_rows([{"status": "end", "y2": end, "bundle_id": detector.bundle_id}])  # a run that fails lacks this row


def _rows(part: StripPart, crops: Path | None, number: int) -> list[Row]:
    """With y counted from the start of the strip."""
    if part.error:
        return [{"status": "error", "y1": part.first_row, "y2": part.first_row + part.rows, "error": part.error}]
    found = part.detections
    rows = box_rows(found, part.first_row)
    if found.pixel_size:
        for row, top in zip(rows, found.xyxy[:, 1].tolist(), strict=True):
            row["position_mm"] = round((part.first_row + top) * found.pixel_size[1], 3)
    if crops:
        for row, file in zip(rows, write_crops(crops, number, part), strict=True):
            row["crop"] = str(file)
    return rows
