"""From a source of any kind to its results."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Sized
from pathlib import Path
from typing import Any

from edgesdk.detections import Detections
from edgesdk.errors import DroppedFrameError, FrameError, InferenceError, OptionError, SourceError
from edgesdk.images import IMAGE_SUFFIXES
from edgesdk.images.files import scan_folder
from edgesdk.images.frame import Frame, FrameLike
from edgesdk.streams import feeds
from edgesdk.streams.addresses import Address, address_of
from edgesdk.streams.options import StreamOptions
from edgesdk.streams.pipeline import Pipeline
from edgesdk.streams.results import Results, Source, StreamResult, Tagged, is_one_frame
from edgesdk.system.handover import Handover


def open_stream(
    source: Source,
    options: StreamOptions,
    *,
    on_withheld: Callable[[str], None],
    read: Callable[[FrameLike], Frame],
    predict: Callable[[Frame, bool], Detections],
    workers: int,
    owner: Handover[Any],
) -> Results:
    """Checks the source now, and starts to read it when the first result is asked for. `predict` takes `bulk`."""
    origin, live = resolve_source(source, options.live)
    if options.camera_size and not (isinstance(origin, Address) and origin.kind == "camera"):
        raise OptionError("camera_size is for a camera that is given by its index or device, such as 0.")
    bulk = not live and not (isinstance(origin, Sized) and not isinstance(origin, Address) and len(origin) <= workers)

    def inspect(arrival: feeds.Arrival) -> StreamResult:
        frame, start = None, time.perf_counter()
        try:
            if isinstance(arrival.frame, FrameError):
                raise arrival.frame
            frame = read(arrival.frame)
            outcome: Detections | FrameError | InferenceError = predict(frame, bulk)
        except (FrameError, InferenceError) as error:
            if options.on_error == "raise":
                of_source = "" if arrival.source in str(error) else f" ({arrival.source})"
                raise type(error)(f"Frame {arrival.index}{of_source}: {error}") from error.__cause__
            # Its traceback would hold this frame in a cycle until the garbage collector came by.
            outcome = error.with_traceback(None)
        facts = (arrival.index, arrival.dropped, arrival.gap, arrival.tag, arrival.source, arrival.fps, arrival.page)
        return StreamResult(*facts, frame, outcome, seconds=time.perf_counter() - start)

    pipeline = Pipeline(inspect, workers, options.backlog if live else None, owner)
    if isinstance(origin, Address) and live:
        results = pipeline.run(feeds.from_camera(origin, options, pipeline.stopped, on_withheld))
    elif isinstance(origin, Address):
        results = pipeline.run(feeds.from_recording(origin, options, pipeline.stopped))
    else:
        results = pipeline.run(feeds.from_iterable(origin, read), options.deadline if live else None)
    return _without_drops(results) if options.on_drop == "raise" else results


def resolve_source(source: Source, live: bool | None) -> tuple[Address | Iterable[FrameLike | Tagged], bool]:
    if isinstance(source, bool) or not isinstance(source, int | str | os.PathLike):
        if isinstance(source, bool) or is_one_frame(source):
            raise OptionError(
                "stream takes a camera's index, a URL, a GStreamer pipeline, a video, a folder or an iterable of "
                "frames. For one frame, call predict."
            )
        return source, bool(live)
    address = address_of(source)
    if address and address.kind != "video":
        return address, address.runs_on(live)
    path = Path(str(source) if isinstance(source, int) else source)
    if live:
        raise OptionError(f"{path} is a file or folder, which never drops a frame. Leave out live.")
    if not path.exists():
        raise SourceError(f"There is no file or folder {path}.")
    if not path.is_dir():
        return [path] if path.suffix.lower() in IMAGE_SUFFIXES else Address("video", str(path)), False
    if not (images := scan_folder(path).images):
        raise SourceError(f"{path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return images, False


def _without_drops(results: Results) -> Results:
    with contextlib.closing(results):
        for number, result in enumerate(results):
            if result.dropped and number:  # what a camera sent while it was being connected is only counted
                raise DroppedFrameError(
                    f"{result.dropped} frames before frame {result.index} were not inspected. If the model is too slow "
                    "for the source, lower the frame rate; to ride out bursts, raise backlog."
                )
            yield result
