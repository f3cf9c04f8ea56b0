"""The process in which OpenCV reads a camera or a video. `capture.py` says why it is a process."""

import ctypes
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path
from typing import IO

import cv2
import msgspec

from edgesdk.streams.damage import Damage, NativeLog, complaint_in
from edgesdk.streams.messages import Ended, Picture, Request, Withheld, send

# What a failure is put down to. The log of an opening is never passed on, since it may quote the address.
_CAUSES = {
    r"\b40[13]\b.*(Unauthorized|Forbidden)": "the user name or password was refused",
    r"\b404\b.*Not Found": "the server has no such stream",
    r"Connection refused": "the connection was refused",
    r"resolve hostname": "the host name is unknown",
    r"timed out|timeout triggered": "it did not answer",
    r"busy": "another program is using it",
    r"no element|syntax error|could not link": "GStreamer cannot build the pipeline",
    r"moov atom|Invalid data": "it is truncated or not a video",
}
_PREDICTED_FRAMES = (ord("P"), ord("B"))
_IF_HARMLESS = "If the pictures are good, give that message as harmless (--harmless)"
_RELEASE_SECONDS = 0.5
_CATCH_UP_SECONDS = 2
_PROBED_SECONDS = 5  # the most of a stream that FFmpeg reads as it opens it
_USUAL_FPS = 25
_OPTIONS = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
_NEVER_MS = 2**31 - 1
_LARGER_THAN_ANY = (16384, 16384)


def _open(request: Request) -> cv2.VideoCapture:
    if request.kind == "camera":
        return cv2.VideoCapture(request.target, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
    # The parent keeps the time. OpenCV would give up after 30 s, whatever the caller's timeout.
    options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _NEVER_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _NEVER_MS]
    if request.kind == "pipeline":
        return cv2.VideoCapture(request.target, cv2.CAP_GSTREAMER, options)
    # Absolute, so that FFmpeg takes no part of a file's name for a protocol.
    target = str(Path(str(request.target)).absolute()) if request.kind == "video" else request.target
    if not cv2.videoio_registry.hasBackend(cv2.CAP_FFMPEG):
        return cv2.VideoCapture(target)
    given = os.environ.get(_OPTIONS) or "rtsp_flags;prefer_tcp"  # OpenCV's choice, which any options replace
    if str(target).lower().startswith("rtsp") and "udp" not in given:
        # Over TCP, FFmpeg reports missing packets only if it has a queue, and only once that is full.
        os.environ[_OPTIONS] = f"reorder_queue_size;2|{given}"
        if sys.platform == "win32":  # where FFmpeg's C library has a copy of the environment
            ctypes.cdll.msvcrt._wputenv(f"{_OPTIONS}={os.environ[_OPTIONS]}")
    # Each decoding thread holds back a frame, and logs its damage that much early.
    one_thread = request.live and hasattr(cv2, "CAP_PROP_N_THREADS")
    return cv2.VideoCapture(target, cv2.CAP_FFMPEG, options + ([cv2.CAP_PROP_N_THREADS, 1] if one_thread else []))


def set_camera_size(camera: cv2.VideoCapture, request: Request) -> str | None:
    """Left alone, OpenCV asks any camera for 640x480. Returns why the size that the caller named is not there."""

    def nearest_to(size: tuple[int, int]) -> tuple[int, int]:
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        return round(camera.get(cv2.CAP_PROP_FRAME_WIDTH)), round(camera.get(cv2.CAP_PROP_FRAME_HEIGHT))

    if wanted := request.camera_size:
        given = nearest_to(wanted)
        return None if given == wanted else "it has no mode of {}x{}; the nearest is {}x{}".format(*wanted, *given)
    if not request.bundle_size or nearest_to(request.bundle_size) != request.bundle_size:
        nearest_to(_LARGER_THAN_ANY)
    return None


def _cause(log: str, otherwise: str) -> str:
    return next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, log)), otherwise)


def _complaint(log: str, request: Request) -> str | None:
    if request.kind == "pipeline":  # GStreamer's elements print notices of their own
        log = "\n".join(line for line in log.splitlines() if line.startswith(("[ WARN", "[ERROR")))
    return complaint_in(log, request.harmless)


def _relay(
    capture: cv2.VideoCapture, request: Request, log: NativeLog, pipe: IO[bytes], stop: threading.Event, opening: float
) -> Ended:
    """`opening` is the seconds that it took to open."""
    rate = capture.get(cv2.CAP_PROP_FPS)
    fps = rate if 0 < rate < 10_000 else None  # with no rate to go by, FFmpeg gives that of the 90 kHz clock
    at_opening, pace = _complaint(log.take(), request), fps or _USUAL_FPS
    is_rtsp = request.live and str(request.target).lower().startswith("rtsp")
    # Before Python 3.13, Windows' monotonic clock ticks every 16 ms, which is as long as a frame.
    count, seconds, damage, is_piled_up, start = 0, 0.0, Damage(), True, time.perf_counter()
    while not stop.is_set():
        asked = time.perf_counter()
        good = capture.grab()
        is_piled_up = is_piled_up and time.perf_counter() - asked < 0.5 / pace
        said = log.take()
        if good:
            good, pixels = capture.retrieve()
            is_predicted = capture.get(getattr(cv2, "CAP_PROP_FRAME_TYPE", -1)) in _PREDICTED_FRAMES
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            said += log.take()  # a camera's JPEG is decoded this late, and decoding threads log at any time
        complaint = _complaint(said, request)
        if not good and request.live:
            return Ended(_cause(said, "it stopped sending"))
        if not request.live and complaint:
            return Ended(f"it is truncated or damaged ({complaint}). {_IF_HARMLESS}")
        if not good:
            return Ended(_why_incomplete(capture, request, bool(at_opening), count, seconds))
        # A live stream is read once. What was logged at its opening may be about any frame that was probed then.
        was_probed = count < pace * (_PROBED_SECONDS if is_piled_up else min(opening, _PROBED_SECONDS))
        if request.live and request.kind == "url" and was_probed:
            complaint = complaint or at_opening
        if complaint := damage.of_next_frame(complaint, is_predicted):
            send(pipe, Withheld(f"its frames are damaged ({complaint}). {_IF_HARMLESS}"))
        elif is_rtsp and is_piled_up and asked - start < _CATCH_UP_SECONDS:
            send(pipe, Withheld("it sends only old frames"))  # they would come at once, and be dropped
        else:
            send(pipe, Picture(pixels.shape, pixels.dtype.str, fps), pixels.data)
        count += 1
    return Ended("it was closed")


def _why_incomplete(
    capture: cv2.VideoCapture, request: Request, doubted: bool, count: int, seconds: float
) -> str | None:
    """OpenCV reports the end of a recording, a cut in it and a packet that it cannot decode in the same way."""
    if capture.grab():
        return "it is truncated or damaged"
    stated, fps = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    # Other containers state an estimate, or count frames that an edit list hides. FFmpeg logs a cut in those.
    is_stated = doubted or str(request.target).lower().endswith(".avi")
    if is_stated and max(count, round(seconds * fps) + 1) < stated:
        return f"it is truncated, and should hold {stated:.0f} frames"
    return None if count else "it holds no frames"


def _end_with_the_parent(requests: IO[bytes], stop: threading.Event) -> None:
    while os.read(requests.fileno(), 1):  # returns nothing once the parent closes the pipe, or dies
        pass
    stop.set()
    time.sleep(_RELEASE_SECONDS)
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, and is the parent's to take
    requests, pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, a library that loads would wait for the thread that reads standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log, stop = NativeLog(), threading.Event()
    request = msgspec.json.decode(requests.readline(), type=Request)
    threading.Thread(target=_end_with_the_parent, args=(requests, stop), daemon=True).start()
    if request.kind == "pipeline" and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        send(pipe, Ended("this OpenCV was built without GStreamer, unlike that of JetPack, Debian and Ubuntu"))
        return
    start = time.perf_counter()
    capture = _open(request)
    try:
        if not capture.isOpened():
            send(pipe, Ended(_cause(log.take(), "OpenCV cannot open it")))
        elif request.kind == "camera" and (failure := set_camera_size(capture, request)):
            send(pipe, Ended(failure))
        else:
            send(pipe, _relay(capture, request, log, pipe, stop, time.perf_counter() - start))
    finally:
        capture.release()


if __name__ == "__main__":
    main()
