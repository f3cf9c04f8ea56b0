"""Telling which frames of a video are damaged.

FFmpeg paints over what it cannot decode, and OpenCV hands the frame on as good. Only the log tells, so whatever is
logged at the level of a warning counts as damage.
"""

import ctypes
import os
import queue
import re
import sys
import threading

from edgesdk.streams.addresses import without_secrets

# Lines about a camera's own metadata, which some cameras cause with every frame, and about converting colours.
_HARMLESS = (
    r"\bSEI\b|unable to decode APP fields|deprecated pixel format|No accelerated colorspace conversion"
    r"|[sS]tride is not aligned|[dD]ata is not aligned|aligned memory access"
)
_PREFIX = re.compile(r"\[OPENCV:FFMPEG:-?\d+\] ")
_MARK = b"\0"
_MOST_BYTES = 1 << 16
# A complaint comes when a packet is read. Its frame may come out this many frames later, behind a key frame.
_REORDERED_FRAMES = 8


class NativeLog:
    """All that native code in this process prints. It goes through a pipe, since a disk may be full."""

    def __init__(self) -> None:
        self._taken: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        source, self._sink = os.pipe()
        for descriptor in (1, 2):
            os.dup2(self._sink, descriptor)
        self._library = _c_library_of_ffmpeg(self._sink)
        threading.Thread(target=self._drain, args=(source,), daemon=True).start()

    def take(self) -> str:
        """What was printed since the last call."""
        self._library.fflush(None)
        os.write(self._sink, _MARK)
        return self._taken.get().decode(errors="replace")

    def _drain(self, source: int) -> None:
        text = b""
        while True:
            *complete, text = (text[:_MOST_BYTES] + os.read(source, _MOST_BYTES)).split(_MARK)
            for part in complete:
                self._taken.put(part)


def _c_library_of_ffmpeg(sink: int) -> ctypes.CDLL:
    """On Windows it is not Python's, and has descriptors of its own, which are led to the sink here."""
    if sys.platform != "win32":
        return ctypes.CDLL(None)
    import msvcrt

    library = ctypes.cdll.msvcrt
    own = library._open_osfhandle(ctypes.c_void_p(msvcrt.get_osfhandle(os.dup(sink))), os.O_BINARY)
    for descriptor in (1, 2):
        library._dup2(own, descriptor)
    return library


def complaint_in(log: str, harmless: str | None) -> str | None:
    """The first line that is not known to be harmless. `harmless` is the user's pattern for more such lines."""
    lines = (_PREFIX.sub("", line).strip() for line in log.splitlines())
    patterns = [_HARMLESS, harmless] if harmless else [_HARMLESS]
    line = next((line for line in lines if line and not any(re.search(each, line) for each in patterns)), None)
    return line and without_secrets(line)[:200]


class Damage:
    """Damage lives on in each frame that is predicted from a damaged one, and so until a key frame."""

    def __init__(self) -> None:
        self._complaint: str | None = None
        self._frames_since = self._delay = 0

    def of_next_frame(self, complaint: str | None, is_predicted: bool) -> str | None:
        self._delay = _REORDERED_FRAMES if is_predicted else self._delay
        self._frames_since += 1
        if complaint:
            self._complaint, self._frames_since = complaint, 0
        elif not is_predicted and self._frames_since > self._delay:
            self._complaint = None
        return self._complaint
