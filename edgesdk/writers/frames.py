"""All the outputs of a stream, behind one function."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from edgesdk.detector import Detector
from edgesdk.streams.results import Source, StreamResult
from edgesdk.writers.destinations import Destinations, Entry, Input, Place
from edgesdk.writers.pictures import crop_writer, picture_writer
from edgesdk.writers.text import coco_writer, csv_writer, yolo_writer


@contextlib.contextmanager
def frame_writer(
    detector: Detector,
    source: Source | Sequence[Input] = (),
    *,
    csv: Place | None = None,
    coco: Place | None = None,
    yolo: Place | None = None,
    save: Place | None = None,
    crops: Place | None = None,
    overwrite: bool = False,
    keep: Sequence[Path] = (),
) -> Iterator[Callable[..., Entry]]:
    """Yields a function that writes a result of `detector.stream(source)`. The keywords are the flags of `predict`.

    Outputs are named after the files of `source`. They never replace those, nor the files in `keep`.
    """
    destinations = Destinations(source, overwrite, keep)
    planned = []
    if csv:
        planned.append(csv_writer(destinations.file(csv)))
    if coco:
        planned.append(coco_writer(destinations.file(coco), detector.names, destinations.names))
    if yolo:
        planned.append(yolo_writer(destinations.labels(yolo), destinations.file(Path(yolo, "not-inspected.csv"))))
    if save:
        planned.append(picture_writer(destinations.pictures(save), detector.workers))
    if crops:
        planned.append(crop_writer(destinations.crops(crops)))
    destinations.clear()  # so every place is checked before any is opened
    with contextlib.ExitStack() as opened:
        writers = [opened.enter_context(writer) for writer in planned]

        def write(result: StreamResult, origin: Input | None = None) -> Entry:
            bundle_id = detector.bundle_id if result.error else result.detections.bundle_id
            entry = Entry(origin or destinations.input_of(result), result, bundle_id)
            for writer in writers:
                writer(entry)
            return entry

        yield write
