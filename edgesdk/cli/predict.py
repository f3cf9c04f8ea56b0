import contextlib
import itertools
import logging
import signal
import sys
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import click

from edgesdk.cli.inputs import named_inputs
from edgesdk.cli.options import PATH, bundle_argument, detector_options
from edgesdk.cli.output import print_json, progress
from edgesdk.cli.strip import inspect_chunks
from edgesdk.detector import Detector
from edgesdk.errors import OptionError, SourceError
from edgesdk.streams.addresses import Address, mentions_url
from edgesdk.streams.options import DEADLINE, TIMEOUT, OnDrop
from edgesdk.streams.results import StreamResult, Tagged
from edgesdk.writers import frame_writer
from edgesdk.writers.destinations import Entry, Input
from edgesdk.writers.text import stamp

logger = logging.getLogger(__name__)

_STREAM_OPTIONS = ("live", "on_drop", "backlog", "timeout", "deadline", "allow_still", "harmless", "camera_size")


@click.command("predict")
@bundle_argument
@click.argument("arguments", metavar="INPUTS...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each frame.")
@click.option("--save", type=PATH, metavar="FOLDER", help="Draw the boxes, and write the pictures and videos here.")
@click.option("--csv", type=PATH, metavar="FILE", help="Write a table with a row for each box.")
@click.option("--coco", type=PATH, metavar="FILE", help="Write a COCO file.")
@click.option("--yolo", type=PATH, metavar="FOLDER", help="Write a YOLO label file for each frame.")
@click.option("--crops", type=PATH, metavar="FOLDER", help="Write a picture of each defect, as evidence.")
@click.option(
    "--strip", is_flag=True, help="The images are chunks of one endless strip, in the order of their numbers."
)
@click.option("--overwrite", is_flag=True, help="Replace the outputs of an earlier run.")
@click.option("--max-frames", type=click.IntRange(1), help="Stop each video or camera after this many frames.")
@click.option("--live/--recorded", default=None, help="Whether a URL or pipeline is live. Default: by its form.")
@click.option("--on-drop", type=click.Choice(get_args(OnDrop)), default="count", help="When a live frame is dropped.")
@click.option("--backlog", default=1, show_default=True, help="The live frames that may wait before one is dropped.")
@click.option("--timeout", default=TIMEOUT, show_default=True, help="Seconds with no good frame before reconnecting.")
@click.option("--deadline", default=DEADLINE, show_default=True, help="Seconds with none before giving up.")
@click.option("--allow-still", is_flag=True, help="Accept a live picture that never changes.")
@click.option("--harmless", metavar="REGEX", help="Messages of the video decoder that do not mean damage.")
@click.option("--camera-size", metavar="WxH", help="Default: the size of the bundle's frames, or the camera's largest.")
@detector_options
def command(
    bundle: Path, arguments: tuple[str, ...], as_json: bool, strip: bool, max_frames: int | None, **options: Any
) -> None:
    """Find defects in images, folders, videos and cameras.

    A camera is an index such as 0, an RTSP or HTTP URL, or a GStreamer pipeline that ends in appsink.
    What cannot be inspected is reported, the rest is done, and the status is non-zero.

    \b
    Example:
      edgesdk predict steel.edge frames/ --csv defects.csv --save drawn/
    """
    if mentions_url(bundle):
        raise OptionError("The bundle comes first, and is a file: edgesdk predict BUNDLE INPUTS...")
    streaming = {name: options.pop(name) for name in _STREAM_OPTIONS}
    outputs = {name: options.pop(name) for name in ("save", "csv", "coco", "yolo", "crops", "overwrite")}
    inputs, ignored = named_inputs(arguments)
    if strip:
        with _ending_cleanly_on_signals(), Detector(bundle, **options) as detector:
            inspect_chunks(detector, inputs, as_json, keep=[bundle], **outputs)
        return
    if not max_frames and any(isinstance(each, Address) and each.runs_on(streaming["live"]) for each in inputs[:-1]):
        raise OptionError("Inputs are read in turn, and a camera never ends. Put it last, or give --max-frames.")

    only_images = all(isinstance(each, Path) for each in inputs)
    counts: Counter[str] = Counter()
    with _ending_cleanly_on_signals(), Detector(bundle, **options) as detector, contextlib.ExitStack() as opened:
        write = opened.enter_context(frame_writer(detector, inputs, keep=[bundle], **outputs))
        step = opened.enter_context(progress("Inspecting", len(inputs) if only_images else None))
        results = opened.enter_context(contextlib.closing(_results(detector, inputs, max_frames, streaming)))
        opened.callback(lambda: _log_counts(counts, ignored))
        for source, result in results:
            if not result.page:
                step()
            _print(write(result, source), as_json)
            counts.update({"failed" if result.error else "inspected": 1, "dropped": result.dropped})
    if failed := counts["failed"]:
        what = "files were not inspected" if only_images else "results are errors"
        raise click.ClickException(f"{failed} of {failed + counts['inspected']} {what}.")


def _print(entry: Entry, as_json: bool) -> None:
    source, result, bundle_id = entry
    is_image = isinstance(source, Path)
    name = str(source) if entry.number is None else f"{source} {'page' if is_image else 'frame'} {entry.number}"
    if result.error:
        prefix = "" if str(source) in str(result.error) else f"{name}: "
        click.echo(f"Error: {prefix}{result.error}", err=True)
    if as_json:
        place: dict[str, object] = {"index": result.index, "dropped": result.dropped, "gap": round(result.gap, 3)}
        if is_image:
            place = {} if result.page is None else {"page": result.page}
        outcome = {"error": str(result.error)} if result.error else result.detections.to_dict()
        print_json({"source": str(source), **place, **stamp(bundle_id, result.time), **outcome})
    elif not result.error:
        counts = Counter(result.detections.class_name.tolist()).most_common()
        summary = ", ".join(f"{count} {class_name}" for class_name, count in counts) or "nothing found"
        cut = " (cut by --max-det)" if result.detections.truncated else ""
        dropped = f" ({result.dropped} dropped before it)" if result.dropped else ""
        click.echo(f"{name}: {summary}{cut}{dropped}")


def _log_counts(counts: Counter[str], ignored: int) -> None:
    if counts["dropped"]:
        logger.warning("%d live frames were dropped, and so not inspected.", counts["dropped"])
    logger.info("%d inspected, %d failed, %d ignored (not images).", counts["inspected"], counts["failed"], ignored)


def _results(
    detector: Detector, inputs: Sequence[Input], max_frames: int | None, streaming: dict[str, Any]
) -> Generator[tuple[Input, StreamResult], None, None]:
    """A source that fails ends with a result that holds its error."""
    for address, group in itertools.groupby(inputs, lambda each: each if isinstance(each, Address) else None):
        if not isinstance(address, Address):
            images = [Tagged(file, file) for file in group if isinstance(file, Path)]
            with contextlib.closing(detector.stream(images, on_error="yield")) as results:
                yield from ((result.tag, result) for result in results)
            continue
        index = 0
        try:
            given: dict[str, Any] = streaming | {"live": address.runs_on(streaming["live"])}
            given["camera_size"] = given["camera_size"] if address.kind == "camera" else None
            with contextlib.closing(detector.stream(address.target, on_error="yield", **given)) as results:
                for result in itertools.islice(results, max_frames):
                    index = result.index + 1
                    yield address, result
        except SourceError as error:
            yield address, StreamResult(index, 0, 0.0, None, str(address), None, None, None, error)


@contextlib.contextmanager
def _ending_cleanly_on_signals() -> Iterator[None]:
    """As on Ctrl-C, cameras are released and videos are finished. A signal that is ignored, as by nohup, stays so."""
    with contextlib.ExitStack() as handlers:
        for number in (getattr(signal, name, signal.SIGTERM) for name in ("SIGTERM", "SIGHUP")):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                handlers.callback(signal.signal, number, signal.SIG_DFL)
        yield
