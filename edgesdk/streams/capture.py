"""One connection to a camera or a video, held by a process of its own.

In this process, OpenCV's reads could not be interrupted, one unreachable camera would hold the lock that all others
need to open, and FFmpeg would print addresses, passwords included, to the host's standard error.
"""

import contextlib
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable

import msgspec
import numpy as np

from edgesdk.errors import SourceError, reported_as
from edgesdk.images.frame import Frame
from edgesdk.streams.addresses import Address
from edgesdk.streams.messages import Ended, Message, Request, Withheld, send
from edgesdk.streams.options import StreamOptions
from edgesdk.system.processes import start_module

POLL_SECONDS = 0.05
_EXIT_SECONDS = 1
# These would change what FFmpeg logs, by which the worker knows a damaged frame.
_WITHHELD = ("OPENCV_FFMPEG_DEBUG", "OPENCV_FFMPEG_SKIP_LOG_CALLBACK", "OPENCV_LOG_LEVEL", "OPENCV_VIDEOIO_DEBUG")
_SETTINGS = {
    "OPENCV_FFMPEG_LOGLEVEL": "24",  # warnings too, which is how the loss of a packet is logged
    "OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT": "2000000",  # in seconds; at OpenCV's 10 it would override the caller's
}
_DECODER = msgspec.json.Decoder(Message)


class Capture:
    def __init__(self, address: Address, live: bool, options: StreamOptions, stopped: Callable[[], bool]) -> None:
        self.fps: float | None = None
        self.due = math.inf
        """The time, on the monotonic clock, at which the connection is given up."""
        self._closing = threading.Event()
        environment = {name: value for name, value in os.environ.items() if name not in _WITHHELD} | _SETTINGS
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with reported_as(SourceError, "Cannot start the process that decodes video"):
            self._process = start_module("edgesdk.streams.capture_worker", environment, **pipes)
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._answers = self._process.stdin, self._process.stdout
        _widen(self._answers.fileno())
        with contextlib.suppress(OSError):  # `read` reports a worker that has died
            # Not as an argument, which any user could see.
            send(self._requests, Request(*address, live, options.harmless, options.camera_size, options.bundle_size))
        self._watchdog = threading.Thread(target=self._watch, args=(stopped,), name="edgesdk-watchdog", daemon=True)
        self._watchdog.start()

    def read(self) -> Frame | Withheld | Ended:
        line = self._answers.readline()
        if line.endswith(b"\n"):
            message: Message = _DECODER.decode(line)
            if isinstance(message, Withheld | Ended):
                return message
            pixels, self.fps = np.empty(message.shape, message.dtype), message.fps
            if self._answers.readinto(pixels.data) == pixels.nbytes:  # type: ignore[attr-defined]
                return Frame(np.atleast_3d(pixels), True, 8 * pixels.itemsize)
        return Ended("the process that decodes it ended")

    def close(self) -> None:
        self._closing.set()
        self._answers.close()
        self._watchdog.join()

    def _watch(self, stopped: Callable[[], bool]) -> None:
        """Ending the worker is what wakes a `read`."""
        while not (self._closing.wait(POLL_SECONDS) or stopped() or time.monotonic() > self.due):
            pass
        with contextlib.suppress(OSError):
            self._requests.close()  # asks it to release the camera in good order
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _widen(pipe: int) -> None:
    """At Linux's default of 64 KB, a frame crosses in a hundred hand-overs."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
