"""What the server has done: metrics for Prometheus, and the last frames for its page."""

import itertools
import math
import statistics
import threading
import time
from collections import Counter as Tally
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector, generate_latest

from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.images.frame import Frame
from edgesdk.server.refusals import STATUS, Reason

_SHOWN_FRAMES, _SHOWN_BOXES, _TIMED_FRAMES = 6, 300, 200
_PICTURE_SIDE = 1280
# A larger frame is thinned out at once. A smaller one costs nothing until somebody looks at the page.
_KEPT_BYTES = 1 << 23
_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)


class _Shown(NamedTuple):
    number: int
    time: float
    frame: Frame | None
    outcome: Detections | str

    def to_dict(self) -> dict[str, Any]:
        outcome = {"error": self.outcome} if isinstance(self.outcome, str) else self.outcome[:_SHOWN_BOXES].to_dict()
        when = {"number": self.number, "time": self.time, "age": time.time() - self.time}
        return {**when, "has_picture": self.frame is not None, **outcome}


class Activity:
    def __init__(self, detector: Detector) -> None:
        self._detector, self._lock, self._numbers = detector, threading.Lock(), itertools.count(1)
        self._shown: deque[_Shown] = deque(maxlen=_SHOWN_FRAMES)
        self._seconds: deque[float] = deque(maxlen=_TIMED_FRAMES)
        self.problems: dict[str, str] = {}
        """A message for a failed `reload`, and one for a failing `source`."""
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._latency = Histogram(
            "edgesdk_latency_seconds", "From a request's start to its result.", buckets=_BUCKETS, registry=registry
        )
        self._frames = Counter("edgesdk_frames", "Inspected frames.", ["result"], registry=registry)
        self._defects = Counter("edgesdk_defects", "Detections.", ["class"], registry=registry)
        self._refusals = Counter("edgesdk_refusals", "Requests that were not inspected.", ["reason"], registry=registry)
        self.dropped = Counter("edgesdk_dropped_frames", "Frames of --source that were dropped.", registry=registry)
        self.reloads = Counter("edgesdk_reloads", "Changes of the bundle's file.", ["result"], registry=registry)
        self._bundle = Info("edgesdk_bundle", "What is running.", registry=registry)
        # A series that starts at 0 lets Prometheus see its first event.
        for counter, values in (
            (self._frames, ("clean", "defective")),
            (self._defects, detector.names),
            (self._refusals, STATUS),
            (self.reloads, ("done", "failed")),
        ):
            for value in values:
                counter.labels(value)

    def inspected(self, frame: Frame, found: Detections, seconds: float) -> None:
        self._frames.labels("defective" if len(found) else "clean").inc()
        for name, count in Tally(found.class_name.tolist()).items():
            self._defects.labels(name).inc(count)
        self._latency.observe(seconds)
        with self._lock:
            self._seconds.append(seconds)
        self._show(frame, found)

    def refused(self, reason: Reason, message: str, frame: Frame | None = None) -> None:
        self._refusals.labels(reason).inc()
        if reason in ("bad_frame", "exposure", "failure"):
            self._show(frame, message)

    def running(self) -> dict[str, str]:
        return {name: getattr(self._detector, name) for name in ("bundle_id", "backend", "device", "precision")}

    def metrics(self) -> bytes:
        self._bundle.info(self.running())
        return generate_latest(self._registry)

    def summary(self) -> dict[str, Any]:
        with self._lock:
            shown, seconds = list(self._shown), list(self._seconds)
        return {
            "frames": _counts(self._frames),
            "defects": _counts(self._defects),
            "refusals": _counts(self._refusals),
            "dropped": sum(_counts(self.dropped).values()),
            "latency_ms": seconds and {"median": 1000 * statistics.median(seconds), "maximum": 1000 * max(seconds)},
            "last": [each.to_dict() for each in reversed(shown)],
        }

    def picture(self, number: int) -> bytes | None:
        """A JPEG of one of the last frames."""
        import simplejpeg

        with self._lock:
            frame = next((each.frame for each in self._shown if each.number == number), None)
        return None if frame is None else simplejpeg.encode_jpeg(_thinned(frame).to_bgr(), colorspace="BGR")

    def _show(self, frame: Frame | None, outcome: Detections | str) -> None:
        if frame is not None and frame.pixels.nbytes > _KEPT_BYTES:
            frame = _thinned(frame)
        with self._lock:
            self._shown.append(_Shown(next(self._numbers), time.time(), frame, outcome))


def _thinned(frame: Frame) -> Frame:
    step = math.ceil(max(frame.size) / _PICTURE_SIDE)
    return frame._replace(pixels=np.array(frame.pixels[::step, ::step]))


def _counts(counter: Counter) -> dict[str, int]:
    samples = (sample for family in counter.collect() for sample in family.samples if sample.name.endswith("_total"))
    return {"".join(sample.labels.values()): int(sample.value) for sample in samples}
