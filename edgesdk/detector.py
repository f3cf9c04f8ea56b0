"""A bundle on a back end: frames in, boxes out."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgesdk.bundle import Bundle, read_bundle
from edgesdk.bundle.manifest import DETECTOR, Precision
from edgesdk.detections import Detections
from edgesdk.errors import BundleError, FrameError, OptionError
from edgesdk.heads.oriented import check_rules_fit
from edgesdk.heads.rules import Conf, NmsKind, Rules, class_thresholds, override_rules
from edgesdk.images.frame import Color, Frame, FrameLike, as_frame
from edgesdk.inference.network import Network
from edgesdk.inference.regions import Regions, checked_roi
from edgesdk.inference.second_stage import SecondStage
from edgesdk.inference.tiling.tiler import Tiling
from edgesdk.options import BitDepth, Count, checked, checked_size
from edgesdk.runtimes import Runtime, load_on_first_able
from edgesdk.runtimes.choice import CpuChoice
from edgesdk.runtimes.step_down import or_step_down
from edgesdk.streams.options import DEADLINE, TIMEOUT, OnDrop, OnError, StreamOptions
from edgesdk.streams.results import Results, Source, is_one_frame
from edgesdk.system.arrays import Floats, Size
from edgesdk.system.concurrency import ordered_map
from edgesdk.system.stopwatch import Stopwatch

logger = logging.getLogger(__name__)


class _Settings(NamedTuple):
    rules: Rules
    thresholds: Floats


class Detector:
    """Finds defects in frames. One instance serves any number of threads.

    An empty result means that the frame was inspected and nothing was found; every fault raises.
    Options left at None take the bundle's defaults, which are those of the framework that trained the model.
    A detector pickles as its bundle's path and its options, and opens the bundle again where it is unpickled.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | Bundle,
        *,
        backend: str = "auto",
        device: str | int | None = None,
        precision: Precision | None = None,
        conf: Conf | None = None,
        iou: float | None = None,
        nms: NmsKind | None = None,
        agnostic: bool | None = None,
        max_det: int | None = None,
        color: Color = "bgr",
        bit_depth: int | None = None,
        threads: int | None = None,
        tile: bool = False,
        tile_overlap: float | None = None,
        tile_scale: float | None = None,
        tile_whole: bool = False,
        roi: Sequence[int] | None = None,
        check_exposure: bool | None = None,
    ) -> None:
        self.options = {name: value for name, value in locals().items() if name not in ("self", "bundle")}
        """The keyword arguments as they were given, with which to open a detector like this one."""
        self._reference = bundle if isinstance(bundle, Bundle) else Path(bundle).absolute()
        self.bundle = bundle if isinstance(bundle, Bundle) else read_bundle(bundle)
        manifest = self.bundle.manifest
        self.names = (manifest.classifier or manifest).names
        self._names = np.array(self.names)
        self.color: Color = checked("color", color, Color)
        self.bit_depth = manifest.geometry.bit_depth if bit_depth is None else checked("bit_depth", bit_depth, BitDepth)
        rules = override_rules(manifest.rules, iou=iou, nms=nms, agnostic=agnostic, max_det=max_det)
        check_rules_fit(rules, manifest.head)
        self._defaults = _Settings(
            rules, class_thresholds(rules.conf if conf is None else conf, self.names, rules.conf)
        )
        self.tiling = Tiling.of(tile, tile_overlap, tile_scale, tile_whole, None if max_det is None else rules.max_det)
        self.roi = checked_roi(roi)
        self._exposure = None if checked("check_exposure", check_exposure, bool | None) is False else manifest.exposure
        if check_exposure and self._exposure is None:
            raise OptionError("check_exposure needs a bundle that knows your frames. Convert again with --data.")

        precision = checked("precision", precision or None, Precision | None)
        threads = checked("threads", threads, Count | None)

        def fastest_on_cpu() -> str | None:
            choice = CpuChoice(self.bundle, precision, threads)
            return choice.remembered() if isinstance(bundle, Bundle) else choice.fastest()

        runtime, network = load_on_first_able(
            backend, device, threads, lambda runtime: self._load(runtime, precision), fastest_on_cpu
        )
        self.backend, self.device = runtime.name, runtime.device
        self.step_downs = tuple(runtime.step_downs)
        """What runs in a slower way than usual because the faster one failed on this GPU, and why."""
        self._closed = threading.Event()
        self.workers = network.workers
        """How many concurrent calls keep the device busy."""
        logger.info("Running on %s %s (%s) in %s.", self.backend, runtime.version, self.device, self.precision)

    @property
    def rules(self) -> Rules:
        """The thresholds and NMS in force."""
        return self._defaults.rules

    @property
    def thresholds(self) -> Floats:
        """The score that each class must exceed."""
        return self._defaults.thresholds.copy()

    def predict(
        self,
        frame: FrameLike,
        *,
        conf: Conf | None = None,
        iou: float | None = None,
        bulk: bool = False,
        stopwatch: Stopwatch | None = None,
    ) -> Detections:
        """Inspect a grey, BGR or BGRA array, a PIL image or an image file.

        `bulk` is for callers who keep `workers` threads busy: it gives up latency for frames a second.
        """
        return self._predict(frame, self._settings(conf, iou), stopwatch or Stopwatch(), bulk)

    def predict_batch(
        self, frames: Iterable[FrameLike], *, conf: Conf | None = None, iou: float | None = None
    ) -> list[Detections]:
        """Inspect each frame, in order. Reading, preprocessing and inference overlap."""
        settings = self._settings(conf, iou)
        if is_one_frame(frames):
            raise FrameError("predict_batch takes a list or other iterable of frames. For one frame, call predict.")
        if not isinstance(frames, Sequence | np.ndarray):
            # A camera's iterator fills the same buffer again as soon as it is asked for the next frame.
            frames = (f if isinstance(f, str | os.PathLike) else self.read(f).copy() for f in frames)
        return list(ordered_map(lambda frame: self._predict(frame, settings, Stopwatch(), True), frames, self.workers))

    def stream(
        self,
        source: Source,
        *,
        conf: Conf | None = None,
        iou: float | None = None,
        live: bool | None = None,
        on_drop: OnDrop = "count",
        on_error: OnError = "raise",
        backlog: int = 1,
        timeout: float = TIMEOUT,
        deadline: float | None = DEADLINE,
        allow_still: bool = False,
        harmless: str | None = None,
        camera_size: Size | str | None = None,
    ) -> Results:
        """Inspect a camera index, URL, GStreamer pipeline, video, folder, or iterable of frames or `Tagged` frames.

        Only a `live` source drops frames: by default cameras, URLs and pipelines. It keeps the newest `backlog` that
        wait, and counts the others in each result, or raises if `on_drop` says so. A camera that gives no good frame
        for `timeout` seconds is connected again, and after `deadline` seconds the stream raises. A picture that does
        not change at all counts as frozen, unless `allow_still`.

        Any complaint of the video decoder marks a frame as damaged, unless it matches the pattern `harmless`. A camera
        runs at `camera_size`; by default at the size of the bundle's frames if it has that mode, or else its largest.

        With `on_error="yield"`, a frame that cannot be inspected gives a result with an `error` and the stream goes on.
        """
        from edgesdk.streams.stream import open_stream  # callers with single frames need not wait for it

        settings = self._settings(conf, iou)
        smallest, largest = self.bundle.manifest.frame_sizes or (None, None)
        sizes = (
            None if camera_size is None else checked_size(camera_size, "camera_size"),
            largest if smallest == largest and not (self.tiling or self.roi) else None,
        )
        return open_stream(
            source,
            StreamOptions(
                live, on_drop, on_error, backlog, timeout, deadline, allow_still, harmless, *sizes
            ).validated(),
            read=self.read,
            predict=lambda frame, bulk: self._predict(frame, settings, Stopwatch(), bulk),
            workers=self.workers,
            closed=self._closed,
        )

    def read(self, frame: FrameLike) -> Frame:
        """The frame, decoded and checked under this detector's `color` and `bit_depth`."""
        return as_frame(frame, self.color, self.bit_depth)

    def raw_outputs(self, frame: FrameLike) -> dict[str, Floats]:
        """The head's outputs for every cell, before any threshold. Of a tiled frame, those of its first tile."""
        return self.regions.network.graphs().raw_outputs(*self.regions.passes(self.read(frame))[0])

    def close(self) -> None:
        """Stop streams, let running calls end, then free the back end's memory and threads."""
        self._closed.set()
        self._opened.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._reference, _fingerprint(self.bundle), self.options)

    def __repr__(self) -> str:
        geometry = self.bundle.manifest.geometry
        return (
            f"Detector({len(self.names)} classes at {geometry.width}x{geometry.height}, "
            f"{self.precision} on {self.backend} {self.device})"
        )

    def _load(self, runtime: Runtime, precision: Precision | None) -> tuple[Runtime, Network]:
        """On a GPU, a default precision that fails gives way to the next higher one. One that was named never does."""
        if precision:
            return self._load_in(runtime, precision)
        default = runtime.default_precision(self.bundle, DETECTOR)
        order: tuple[Precision, ...] = ("int8", "fp16", "fp32")
        higher = order[order.index(default) + 1 :] * (runtime.device != "CPU")
        held = [each for each in higher if each in runtime.precisions and runtime.main_graph(self.bundle, each)]
        return self._load_first_of(runtime, default, *held)

    def _load_first_of(self, runtime: Runtime, first: Precision, *others: Precision) -> tuple[Runtime, Network]:
        if not others:
            return self._load_in(runtime, first)
        return or_step_down(
            runtime,
            self.bundle.manifest.checksums,
            f"The model runs in {others[0].upper()} and not in {first.upper()}.",
            lambda: self._load_in(runtime, first),
            lambda: self._load_first_of(runtime, *others),
        )

    def _load_in(self, runtime: Runtime, precision: Precision) -> tuple[Runtime, Network]:
        manifest = self.bundle.manifest
        self.precision: Precision = precision
        runtime.check_precision(self.precision)  # before a classifier, which is never INT8, is loaded for nothing
        with contextlib.ExitStack() as opened:
            self._second_stage = None
            if manifest.classifier:
                self._second_stage = SecondStage(runtime, self.bundle, manifest.classifier, self.precision)
                opened.callback(self._second_stage.close)
            network = opened.enter_context(contextlib.closing(Network(runtime, self.bundle, self.precision)))
            self.regions = Regions(network, manifest, self.tiling, self.roi)
            self._opened = opened.pop_all()
        return runtime, network

    def _settings(self, conf: Conf | None, iou: float | None) -> _Settings:
        rules, thresholds = self._defaults
        return _Settings(
            rules if iou is None else override_rules(rules, iou=iou),
            thresholds if conf is None else class_thresholds(conf, self.names, thresholds),
        )

    def _predict(self, source: FrameLike, settings: _Settings, stopwatch: Stopwatch, bulk: bool) -> Detections:
        frame = self.read(source)
        if self._exposure:
            self._exposure.check(frame)
        if self._second_stage is None:
            found = self.regions.find(frame, *settings, stopwatch, bulk)
        else:
            # A box's class, and so its threshold, is known only after the classifier.
            lowest = np.full(self.bundle.manifest.head.num_classes, settings.thresholds.min())
            found = self.regions.find(frame, settings.rules, lowest, stopwatch, bulk)
            probabilities = self._second_stage.probabilities(frame, found.xyxy, stopwatch)
            class_id = probabilities.argmax(axis=1).astype(np.int64)
            found = dataclasses.replace(
                found, class_id=class_id, class_name=self._names[class_id], class_confidence=probabilities.max(axis=1)
            )[found.confidence > settings.thresholds[class_id]]
        stopwatch.lap("postprocess")
        return found


def _fingerprint(bundle: Bundle) -> str:
    return hashlib.sha256(msgspec.json.encode(bundle.manifest)).hexdigest()  # which holds each graph's checksum


def _reopen(reference: Path | Bundle, fingerprint: str, options: dict[str, Any]) -> Detector:
    detector = Detector(reference, **options)
    if _fingerprint(detector.bundle) != fingerprint:
        detector.close()
        raise BundleError(f"{reference} is not the bundle that this detector was pickled with. Put that one there.")
    return detector
