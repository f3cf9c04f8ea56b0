"""The last frames of each model, as the page shows them."""

import contextlib
import itertools
import math
import threading
import time
from collections import defaultdict, deque
from typing import Any, NamedTuple

import numpy as np

from edgesdk.bundle.settings import Settings
from edgesdk.detections import Detections
from edgesdk.errors import OptionError
from edgesdk.images.frame import Frame
from edgesdk.inference.counting import for_strips
from edgesdk.server.verdicts import Verdict

_TILES, _LEAST_FOR_A_MODEL, _MOST_BOXES = 6, 3, 300
_PICTURE_SIDE = 1280
# A larger frame is thinned out at once. A smaller one costs nothing until somebody looks at the page.
_KEPT_BYTES = 1 << 23


class Tile(NamedTuple):
    number: int
    made: float
    facts: dict[str, Any]
    found: Detections | None
    frame: Frame | None
    settings: Settings | None

    def summary(self) -> dict[str, Any]:
        return {"number": self.number, "age": time.monotonic() - self.made, **self.facts}

    def whole(self) -> dict[str, Any]:
        """The picture comes with it: on a fast line, it would be gone before the page could ask."""
        import simplejpeg

        content = self.summary() | ({} if self.found is None else self.found[:_MOST_BOXES].to_dict())
        if self.frame and self.settings:
            roi, settings = self.settings.roi, self.settings
            if "first_row" in self.facts:
                roi = roi and (roi[0], 0, roi[2], content["height"])
                with contextlib.suppress(OptionError):  # the strip has reported it
                    settings = for_strips(settings)
            content |= {"roi": roi, "zone": settings.zone, "ignore_zone": settings.ignore_zone}
            picture = _thinned(self.frame).to_bgr()
            if self.found is not None and self.found.heat:
                from edgesdk.images.drawing import draw_heat

                draw_heat(picture, self.found.heat, self.found.frame_size)
            content["picture"] = simplejpeg.encode_jpeg(picture, colorspace="BGR")
        return content


class Tiles:
    """A fast camera pushes out neither the frames of another model, nor its own last reject."""

    def __init__(self, models: int) -> None:
        length = max(_TILES // models, _LEAST_FOR_A_MODEL)
        self._lock, self._numbers = threading.Lock(), itertools.count(1)
        self._last: dict[str, deque[Tile]] = defaultdict(lambda: deque(maxlen=length))
        self._rejects: dict[str, Tile] = {}

    def add(self, verdict: Verdict) -> None:
        facts: dict[str, Any] = {"model": verdict.model_name, "part": verdict.part, "result": verdict.result}
        found = verdict.outcome if isinstance(verdict.outcome, Detections) else None
        facts |= {"error": str(verdict.outcome)} if found is None else {"count": len(found), "cut": found.truncated}
        if verdict.rows:
            facts |= {"first_row": verdict.rows.first_row, "rows": verdict.rows.rows}
        if frame := verdict.frame if isinstance(verdict.frame, Frame) else None:
            facts["width"], facts["height"] = frame.size
            frame = _thinned(frame) if frame.pixels.nbytes > _KEPT_BYTES else frame
        settings = verdict.model.detector.settings if verdict.model else None
        with self._lock:
            tile = Tile(next(self._numbers), time.monotonic(), facts, found, frame, settings)
            self._last[verdict.model_name].append(tile)
            if verdict.result == "defective":
                self._rejects[verdict.model_name] = tile

    def newest_first(self) -> list[Tile]:
        with self._lock:
            tiles = {tile.number: tile for tile in itertools.chain(*self._last.values(), self._rejects.values())}
        return [tiles[number] for number in sorted(tiles, reverse=True)]


def _thinned(frame: Frame) -> Frame:
    step = math.ceil(max(frame.size) / _PICTURE_SIDE)
    return frame._replace(pixels=np.array(frame.pixels[::step, ::step]))
