"""The results of `predict` as text: lines for people, JSON Lines, CSV, COCO and YOLO."""

import contextlib
import csv
import datetime
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import click

from edgesdk.cli.destinations import Destinations, Places, number_in_source
from edgesdk.cli.growing_json import growing_json
from edgesdk.cli.inputs import Input
from edgesdk.cli.output import print_json
from edgesdk.detections import Detections
from edgesdk.streams.results import StreamResult
from edgesdk.system.files import write_atomically

Writer = Callable[[Input, StreamResult], None]

NOT_INSPECTED = "not-inspected.csv"
_CSV_COLUMNS = (
    *(
        "source",
        "index",
        "status",
        "dropped",
        "truncated",
        "class_id",
        "class_name",
        "confidence",
        "x1",
        "y1",
        "x2",
        "y2",
    ),
    *("error", "bundle_id", "time", "area", "width_mm", "height_mm", "area_mm2"),
)


def frame_name(source: Input, result: StreamResult) -> str:
    number = number_in_source(source, result)
    return str(source) if number is None else f"{source} {'page' if isinstance(source, Path) else 'frame'} {number}"


def print_summary(source: Input, result: StreamResult) -> None:
    if result.error:
        return
    found = result.detections
    counts = ", ".join(f"{count} {name}" for name, count in Counter(found.class_name.tolist()).most_common())
    notes = " (cut by --max-det)" * found.truncated + f" ({result.dropped} dropped before it)" * bool(result.dropped)
    click.echo(f"{frame_name(source, result)}: {counts or 'nothing found'}{notes}")


def stamp(bundle_id: str, seconds: float) -> dict[str, str]:
    """Which bundle judged a frame, and when."""
    return {
        "bundle_id": bundle_id,
        "time": datetime.datetime.fromtimestamp(seconds).astimezone().isoformat("T", "milliseconds"),
    }


def print_json_line(bundle_id: str, source: Input, result: StreamResult) -> None:
    place: dict[str, object] = {"index": result.index, "dropped": result.dropped, "gap": round(result.gap, 3)}
    if isinstance(source, Path):
        place = {} if result.page is None else {"page": result.page}
    outcome = {"error": str(result.error)} if result.error else result.detections.to_dict()
    print_json({"source": str(source), **place, **stamp(bundle_id, result.time), **outcome})


@contextlib.contextmanager
def csv_table(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Iterable[dict[str, object]]], None]]:
    """Yields a function that writes some rows through to the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        table = csv.DictWriter(file, columns)
        table.writeheader()

        def write(rows: Iterable[dict[str, object]]) -> None:
            table.writerows({name: _never_a_formula(value) for name, value in row.items()} for row in rows)
            file.flush()

        yield write


@contextlib.contextmanager
def csv_writer(path: Path, bundle_id: str, boxes: bool = True) -> Iterator[Writer]:
    """A row for each box. A clean frame and a failed one each get a row too, so that no frame is just absent."""
    with csv_table(path, _CSV_COLUMNS) as write_rows:

        def write(source: Input, result: StreamResult) -> None:
            frame = {"source": source, "index": number_in_source(source, result), "dropped": result.dropped}
            rows: list[dict[str, object]] = [{"status": "error", "error": result.error}]
            if not result.error:
                rows = list(box_rows(result.detections)) or [
                    {"status": "clean", "truncated": result.detections.truncated}
                ]
            write_rows(frame | stamp(bundle_id, result.time) | row for row in rows[: None if boxes else 1])

        yield write


def box_rows(found: Detections, first_row: int = 0) -> Iterator[dict[str, object]]:
    for box, area in zip(found.to_dict()["detections"], found.area.tolist(), strict=True):
        x1, y1, x2, y2 = box["xyxy"]
        row = {
            name: box[name]
            for name in ("class_id", "class_name", "confidence", "area_mm2", "continuing")
            if name in box
        }
        row |= dict(zip(("width_mm", "height_mm"), box.get("size_mm", ()), strict=False))
        corners = {"x1": x1, "y1": round(y1 + first_row, 2), "x2": x2, "y2": round(y2 + first_row, 2)}
        yield {"status": "found", "truncated": found.truncated, **row, **corners, "area": round(area, 2)}


def _never_a_formula(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


@contextlib.contextmanager
def coco_writer(path: Path, names: Sequence[str], destinations: Destinations) -> Iterator[Writer]:
    """A frame that failed is in `not_inspected`, since one in `images` with no annotations is clean."""
    image_ids, box_ids = itertools.count(1), itertools.count(1)
    with growing_json(path, ("categories", "images", "annotations", "not_inspected")) as document:
        document.add("categories", [{"id": number, "name": name} for number, name in enumerate(names)])

        def write(source: Input, result: StreamResult) -> None:
            number = number_in_source(source, result)
            name = destinations.names[source].as_posix() + f"#{number}" * (number is not None)
            if result.dropped:
                document.add("not_inspected", [{"before": name, "dropped": result.dropped}])
            if result.error:
                document.add("not_inspected", [{"file_name": name, "error": str(result.error)}])
                return
            found, image_id = result.detections, next(image_ids)
            boxes = [
                {"id": next(box_ids), **entry, "area": round(area, 2), "iscrowd": 0}
                for entry, area in zip(found.to_coco(image_id), found.area.tolist(), strict=True)
            ]
            document.add("annotations", boxes)  # first, so that a kill cannot leave the frame looking clean
            width, height = found.frame_size
            image = {"id": image_id, "file_name": name, "width": width, "height": height, "truncated": found.truncated}
            document.add("images", [image | {"dropped": result.dropped} | stamp(found.bundle_id, result.time)])

        yield write


@contextlib.contextmanager
def yolo_writer(places: Places, log: Path, bundle_id: str) -> Iterator[Writer]:
    """A label file for each frame. `log` lists the missing ones, which YOLO's tools take for clean frames."""
    with contextlib.ExitStack() as opened:
        open_log = functools.cache(lambda: opened.enter_context(csv_writer(log, bundle_id, boxes=False)))

        def write(source: Input, result: StreamResult) -> None:
            if result.error or result.dropped or result.detections.truncated:
                open_log()(source, result)
            if not result.error:
                write_atomically(places.of(source, result), result.detections.to_yolo().encode(), durable=False)

        yield write
