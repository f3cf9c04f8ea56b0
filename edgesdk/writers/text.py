"""Results as CSV, COCO and YOLO files."""

import contextlib
import csv
import datetime
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from edgesdk.detections import Detections, to_record
from edgesdk.system.files import write_atomically
from edgesdk.writers.destinations import Entry, Input, Places, Writer
from edgesdk.writers.growing_json import growing_json

Row = dict[str, Any]

_CSV_COLUMNS = (
    *("source", "index", "status", "dropped", "truncated", "class_id", "class_name", "confidence"),
    *("x1", "y1", "x2", "y2", "error", "bundle_id", "time", "area", "width_mm", "height_mm", "area_mm2"),
)


def stamp(bundle_id: str, seconds: float) -> Row:
    """Which bundle judged a frame, and when."""
    return {"bundle_id": bundle_id, "time": local_time(seconds)}


def local_time(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds).astimezone().isoformat("T", "milliseconds")


@contextlib.contextmanager
def csv_table(path: Path, columns: Sequence[str]) -> Iterator[Callable[[list[Row]], None]]:
    """Yields a function that writes some rows through to the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        table = csv.writer(file)
        table.writerow(columns)

        def write(rows: list[Row]) -> None:
            table.writerows([_never_a_formula(row.get(name)) for name in columns] for row in rows)
            file.flush()

        yield write


@contextlib.contextmanager
def csv_writer(path: Path, boxes: bool = True) -> Iterator[Writer]:
    """A row for each box. A clean frame and a failed one each get a row too, so that no frame is just absent."""
    with csv_table(path, _CSV_COLUMNS) as write_rows:

        def write(entry: Entry) -> None:
            result = entry.result
            frame = {"source": str(entry.source) or result.source, "index": entry.number, "dropped": result.dropped}
            rows: list[Row] = [{"status": "error", "error": result.error}]
            if not result.error:
                rows = box_rows(result.detections) or [{"status": "clean", "truncated": result.detections.truncated}]
            write_rows([frame | stamp(entry.bundle_id, result.time) | row for row in (rows if boxes else rows[:1])])

        yield write


def box_rows(found: Detections, first_row: int = 0) -> list[Row]:
    rows = []
    for box, area in zip(to_record(found).detections, found.area.tolist(), strict=True):
        row = msgspec.structs.asdict(box) | {"status": "found", "truncated": found.truncated, "area": round(area, 2)}
        x1, y1, x2, y2 = box.xyxy
        row |= {"x1": x1, "y1": round(y1 + first_row, 2), "x2": x2, "y2": round(y2 + first_row, 2)}
        if box.size_mm is not msgspec.UNSET:
            row["width_mm"], row["height_mm"] = box.size_mm
        rows.append({name: value for name, value in row.items() if value is not msgspec.UNSET})
    return rows


def _never_a_formula(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


@contextlib.contextmanager
def coco_writer(path: Path, classes: Sequence[str], names: Mapping[Input, Path]) -> Iterator[Writer]:
    """A frame that failed is in `not_inspected`, since one in `images` with no annotations is clean."""
    image_ids, box_ids = itertools.count(1), itertools.count(1)
    with growing_json(path, ("categories", "images", "annotations", "not_inspected")) as document:
        document.add("categories", [{"id": number, "name": name} for number, name in enumerate(classes)])

        def write(entry: Entry) -> None:
            result = entry.result
            name = names[entry.source].as_posix() + ("" if entry.number is None else f"#{entry.number}")
            if result.dropped:
                document.add("not_inspected", [{"before": name, "dropped": result.dropped}])
            if result.error:
                document.add("not_inspected", [{"file_name": name, "error": str(result.error)}])
                return
            found, image_id = result.detections, next(image_ids)
            boxes = [
                {"id": next(box_ids), **box, "area": round(area, 2), "iscrowd": 0}
                for box, area in zip(found.to_coco(image_id), found.area.tolist(), strict=True)
            ]
            document.add("annotations", boxes)  # first, so that a kill cannot leave the frame looking clean
            width, height = found.frame_size
            image = {"id": image_id, "file_name": name, "width": width, "height": height, "truncated": found.truncated}
            document.add("images", [image | {"dropped": result.dropped} | stamp(found.bundle_id, result.time)])

        yield write


@contextlib.contextmanager
def yolo_writer(places: Places, log: Path) -> Iterator[Writer]:
    """A label file for each frame. `log` lists the missing ones, which YOLO's tools take for clean frames."""
    with contextlib.ExitStack() as opened:
        open_log = functools.cache(lambda: opened.enter_context(csv_writer(log, boxes=False)))

        def write(entry: Entry) -> None:
            result = entry.result
            if result.error or result.dropped or result.detections.truncated:
                open_log()(entry)
            if not result.error:
                write_atomically(places.of(entry), result.detections.to_yolo().encode(), durable=False)

        yield write
