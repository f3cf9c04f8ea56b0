"""What the server does beside answering: following its bundle's file, and inspecting a camera."""

import logging
import threading
from pathlib import Path

from edgesdk.detector import Detector
from edgesdk.errors import SourceError
from edgesdk.images.frame import Decoded
from edgesdk.server.activity import Activity
from edgesdk.server.refusals import reason_for
from edgesdk.streams.results import Results

logger = logging.getLogger(__name__)

_POLL_SECONDS, _RETRY_SECONDS = 0.25, 2


def file_state(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def follow_bundle(path: Path, loaded: object, detector: Detector, activity: Activity, stop: threading.Event) -> None:
    """`loaded` is the file's state from before the detector read it."""
    seen, refused_for = loaded, None
    while not stop.wait(_POLL_SECONDS):
        before, seen = seen, file_state(path)
        if seen != before:  # a file that is still being copied gets time
            continue
        # A bundle that did not suit the frames is tried again when other frames come.
        if seen == loaded and ("reload" not in activity.problems or detector.usual_frames() == refused_for):
            continue
        loaded, refused_for = seen, detector.usual_frames()
        try:
            detector.reload(path)
        except Exception as error:
            activity.problems["reload"] = (
                f"The bundle {detector.bundle_id} stays, since the new one was refused. {error}"
            )
            logger.warning("%s", activity.problems["reload"])
        else:
            activity.problems.pop("reload", None)
        activity.reloads.labels("failed" if "reload" in activity.problems else "done").inc()


def watch_source(source: str, first: Results, detector: Detector, activity: Activity, stop: threading.Event) -> None:
    """A camera that fails is tried again. A video or a folder is inspected once."""
    results: Results | None = first
    while not stop.is_set():
        try:
            for result in results or detector.stream(source, on_error="yield"):
                activity.problems.pop("source", None)
                activity.dropped.inc(result.dropped)
                frame = None if result.frame is None else detector.read(Decoded(result.frame))
                if result.error or frame is None:
                    activity.refused(reason_for(result.error or SourceError()), str(result.error), frame)
                else:
                    activity.inspected(frame, result.detections, result.seconds)
            return
        except Exception as error:
            if not stop.is_set():
                activity.problems["source"] = str(error)
                logger.warning("%s", activity.problems["source"])
        results = None
        stop.wait(_RETRY_SECONDS)
