"""Keeping the raw frames of rejected and uninspected parts, on a thread that no verdict waits for."""

import json
import logging
import threading
import time
from collections import deque
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from edgesdk.detections import Detections
from edgesdk.errors import FrameError, OptionError
from edgesdk.images.frame import Color, Frame, FrameLike, as_frame
from edgesdk.options import checked
from edgesdk.system.files import plain_name
from edgesdk.writers.capped_folder import OWN_STEM, CappedFolder
from edgesdk.writers.destinations import Place
from edgesdk.writers.labelme import labelme_document
from edgesdk.writers.text import local_time

logger = logging.getLogger(__name__)

KEEP_MB = 1000
_MOST_WAITING, _MOST_WAITING_BYTES = 1000, 128 << 20
_SLOW_SECONDS, _SHOWN_SECONDS, _CLOSING_SECONDS = 3, 5, 10
_TOO_SLOW = "They come faster than they can be written"


class _Part(NamedTuple):
    frame: Frame | bytes
    outcome: Detections | str
    facts: dict[str, object]
    model: str
    time: float

    @property
    def size(self) -> int:
        return self.frame.pixels.nbytes if isinstance(self.frame, Frame) else len(self.frame)


class Keeper:
    """Writes `folder/MODEL/rejected`, which is a LabelMe set, and `folder/MODEL/uninspected`. Any thread may call it.

    Beyond `keep_mb` the oldest frames go, unless somebody has changed their files. `color` is the order of arrays.
    """

    def __init__(self, folder: Place, keep_mb: float = KEEP_MB, *, color: Color = "bgr") -> None:
        self._folder, self._color = Path(folder).absolute(), checked("color", color, Color)
        self._most_bytes = round(1e6 * checked("keep_mb", keep_mb, Annotated[float, Meta(gt=0, le=1e9)]))
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OptionError(f"Cannot keep frames in {folder}: {error.strerror}. Choose another folder.") from None
        self.kept = self.lost = 0
        """The frames that were written, and those that could not be."""
        self._waiting: deque[_Part] = deque()
        self._waiting_bytes, self._changed, self._is_closed = 0, threading.Condition(), False
        self._cause, self._last_lost, self._last_kept = "", 0.0, 0.0
        self._writing_since: float | None = None
        self._thread = threading.Thread(target=self._write_all, name="edgesdk-keeper", daemon=True)
        self._thread.start()

    def add(
        self,
        frame: FrameLike | bytes | None,
        outcome: Detections | Exception,
        part: object = None,
        model: str = "model",
        *,
        first_row: int | None = None,
    ) -> None:
        """Copies the frame and returns. A clean one is not kept. Bytes are a file that could not be decoded."""
        if frame is None or (isinstance(outcome, Detections) and not len(outcome)):
            return
        try:
            own = frame if isinstance(frame, bytes) else as_frame(frame, self._color, 16).copy()
        except FrameError as error:
            self._lose(str(error).rstrip("."))
            return
        facts: dict[str, object] = {"part": None if part is None else str(part), "time": local_time(now := time.time())}
        if first_row is not None:
            facts["first_row"] = first_row
        new = _Part(own, outcome if isinstance(outcome, Detections) else str(outcome), facts, model, now)
        with self._changed:
            if self._is_closed:
                self._lose("The keeper is closed")
                return
            if self._waiting_bytes > _MOST_WAITING_BYTES or len(self._waiting) >= _MOST_WAITING:
                self._lose(_TOO_SLOW)
                return
            self._waiting.append(new)
            self._waiting_bytes += new.size
            self._changed.notify()

    @property
    def problem(self) -> str | None:
        """Why frames are not being kept. It lasts until one is written again, and for a few seconds at least."""
        now, since = time.monotonic(), self._writing_since
        if self.lost and (self._last_lost >= self._last_kept or now - self._last_lost < _SHOWN_SECONDS):
            return f"Frames are not being kept in {self._folder}. {self._cause}. So far {self.lost} are lost."
        if since is not None and now - since > _SLOW_SECONDS:
            return f"The disk of {self._folder} is slow. One frame has taken {now - since:.0f} s so far."
        return None

    def close(self) -> None:
        """Writes the frames that wait, but gives up on a disk that hangs."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join(_CLOSING_SECONDS)
        if self._waiting:
            logger.warning("%d frames were not written to %s in time.", len(self._waiting), self._folder)

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _write_all(self) -> None:
        records = None
        while oldest := self._next():
            self._writing_since = time.monotonic()
            try:
                records = records or CappedFolder(self._folder, self._most_bytes)
                kind = "rejected" if isinstance(oldest.outcome, Detections) else "uninspected"
                records.write(Path(plain_name(oldest.model) or "_", kind), oldest.time, _files_of(oldest))
                self.kept, self._last_kept = self.kept + 1, time.monotonic()
            except Exception as error:
                is_news = not self.lost or self._last_kept > self._last_lost
                self._lose(getattr(error, "strerror", None) or str(error))
                if is_news:
                    logger.warning("%s", self.problem)
            with self._changed:
                self._waiting_bytes -= self._waiting.popleft().size
                self._writing_since = None

    def _next(self) -> _Part | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            return self._waiting[0] if self._waiting else None

    def _lose(self, cause: str) -> None:
        with self._changed:
            self.lost, self._cause, self._last_lost = self.lost + 1, cause, time.monotonic()


def _files_of(kept: _Part) -> dict[str, bytes]:
    """The labels come first: if power fails, a frame with none would pass for a good part."""
    picture = {".png": _png(kept.frame)} if isinstance(kept.frame, Frame) else {".bin": kept.frame}
    found = kept.outcome
    if isinstance(found, str):  # not in a JSON file, which would be read as labels
        return {".txt": json.dumps(kept.facts | {"error": found}, indent=1).encode(), **picture}
    facts = {**kept.facts, "bundle_id": found.bundle_id, "imagePath": f"{OWN_STEM.decode()}.png"}
    return {".json": json.dumps(labelme_document(found) | facts).encode(), **picture}


def _png(frame: Frame) -> bytes:
    import cv2

    channels = frame.pixels.shape[2]
    pixels = frame.pixels if frame.blue_first or channels == 1 else frame.pixels[..., [2, 1, 0, 3][:channels]]
    return cv2.imencode(".png", pixels)[1].tobytes()
