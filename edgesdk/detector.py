"""A bundle on a back end: frames in, boxes out."""

import contextlib
import functools
import logging
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgesdk.bundle import Bundle, read_bundle
from edgesdk.bundle.archive import BundleSource
from edgesdk.bundle.manifest import Precision
from edgesdk.bundle.settings import Conf, GivenZones, PixelSize, Roi, Settings
from edgesdk.detections import Detections
from edgesdk.errors import BundleError, FrameError, OptionError
from edgesdk.heads.rules import NmsKind
from edgesdk.images.frame import Color, Frame, FrameLike, as_frame
from edgesdk.inference.inspector import Inspector
from edgesdk.inference.strip.parts import StripPart
from edgesdk.inference.strip.reading import Chunk, Strip
from edgesdk.inference.takeover import Form, RecentFrames, check_takes_over
from edgesdk.inference.views import Views
from edgesdk.options import Count, Pixel, checked, checked_size
from edgesdk.runtimes import Runtime, load_on_first_able
from edgesdk.runtimes.choice import CpuChoice
from edgesdk.streams.options import DEADLINE, TIMEOUT, OnDrop, OnError, StreamOptions
from edgesdk.streams.results import Results, Source, is_one_frame
from edgesdk.system.arrays import Floats, Size
from edgesdk.system.concurrency import ordered_map
from edgesdk.system.handover import Handover
from edgesdk.system.stopwatch import Stopwatch

logger = logging.getLogger(__name__)

_Stream = tuple[dict[str, Any], RecentFrames]
"""The settings that it overrides, and what it gets."""


class Detector:
    """Finds defects in frames. One instance serves any number of threads.

    An empty result means that the frame was inspected and nothing was found; every fault raises.
    Options left at None take the bundle's settings, which at first are those of the framework that trained the model.
    A detector pickles as its bundle's path and its options, and opens the bundle again where it is unpickled.
    """

    def __init__(
        self,
        bundle: BundleSource | Bundle,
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
        tile: bool | None = None,
        tile_overlap: float | None = None,
        tile_scale: float | None = None,
        tile_whole: bool | None = None,
        roi: Roi | None = None,
        pixel_size: PixelSize | None = None,
        min_size: Conf | None = None,
        zone: GivenZones | None = None,
        ignore_zone: GivenZones | None = None,
        check_exposure: bool | None = None,
        cache: bool | None = None,
    ) -> None:
        self.options = {name: value for name, value in locals().items() if name not in ("self", "bundle")}
        """The keyword arguments as they were given, with which to open a detector like this one."""
        self.color: Color = checked("color", color, Color)
        self._reloading, self._recent = threading.Lock(), RecentFrames()
        self._streams: weakref.WeakKeyDictionary[Results | Strip, _Stream] = weakref.WeakKeyDictionary()
        self._inspectors = Handover(self._load(bundle, None), Inspector.close)
        self._describe(bundle)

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
        with self._inspectors.lend() as inspector:
            call = inspector.call({"conf": conf, "iou": iou}, stopwatch)
            checked_frame = self._recent.note(as_frame(frame, self.color, inspector.views.settings.bit_depth))
            return inspector.inspect(checked_frame, call, bulk)

    def predict_batch(
        self, frames: Iterable[FrameLike], *, conf: Conf | None = None, iou: float | None = None
    ) -> list[Detections]:
        """Inspect each frame, in order. Reading, preprocessing and inference overlap."""
        predict = functools.partial(self.predict, bulk=True, **self._checked_overrides(conf, iou))
        if is_one_frame(frames):
            raise FrameError("predict_batch takes a list or other iterable of frames. For one frame, call predict.")
        if not isinstance(frames, Sequence | np.ndarray):
            # A camera's iterator fills the same buffer again as soon as it is asked for the next frame.
            frames = (f if isinstance(f, str | os.PathLike) else self.read(f).copy() for f in frames)
        with self.lend() as inspector:
            inspector.bulk_network()
            return list(ordered_map(predict, frames, self.workers))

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
        on_withheld: Callable[[str], None] = lambda reason: None,
    ) -> Results:
        """Inspect a camera index, URL, GStreamer pipeline, video, folder, or iterable of frames or `Tagged` frames.

        Only a `live` source drops frames: by default cameras, URLs and pipelines. It keeps the newest `backlog` that
        wait, and counts the others in each result, or raises if `on_drop` says so. A camera that gives no good frame
        for `timeout` seconds is connected again, and after `deadline` seconds the stream raises. A picture that does
        not change at all counts as frozen, unless `allow_still`.

        Any complaint of the video decoder marks a frame as damaged, unless it matches the pattern `harmless`. A camera
        runs at `camera_size`; by default at the size of the bundle's frames if it has that mode, or else its largest.

        With `on_error="yield"`, a frame that cannot be inspected gives a result with an `error` and the stream goes on.
        A camera's blank, frozen or damaged frame gives none. The reading thread calls `on_withheld` with the reason.
        """
        from edgesdk.streams.stream import open_stream  # callers with single frames need not wait for it

        overrides = self._checked_overrides(conf, iou)
        smallest, largest = self.bundle.manifest.frame_sizes or (None, None)
        sizes = (
            None if camera_size is None else checked_size(camera_size, "camera_size"),
            largest if smallest == largest and not (self.settings.tile or self.settings.roi) else None,
        )
        results = open_stream(
            source,
            StreamOptions(
                live, on_drop, on_error, backlog, timeout, deadline, allow_still, harmless, *sizes
            ).validated(),
            on_withheld=on_withheld,
            read=self.read,
            predict=lambda frame, bulk: self.predict(frame, bulk=bulk, **overrides),
            workers=self.workers,
            owner=self._inspectors,
        )
        self._streams[results] = overrides, self._recent
        return results

    def strip(
        self,
        chunks: Iterable[Chunk],
        *,
        conf: Conf | None = None,
        iou: float | None = None,
        first_row: int = 0,
        max_length: int | None = None,
    ) -> Generator[StripPart, None, None]:
        """Inspect endless material that comes in chunks of any height. Each defect is given once, when it is complete.

        For a chunk that was lost, give `LostRows(rows)`, or None if it was as high as the last. A defect longer than
        `max_length` rows, by default eight tiles, is given in pieces.
        """
        if is_one_frame(chunks) or isinstance(chunks, os.PathLike):
            raise FrameError("strip takes a list or other iterable of chunks. For one frame, call predict.")
        return self.open_strip(conf=conf, iou=iou, first_row=first_row, max_length=max_length).parts_of(chunks)

    def open_strip(
        self, *, conf: Conf | None = None, iou: float | None = None, first_row: int = 0, max_length: int | None = None
    ) -> Strip:
        """As `strip`, for a caller who adds each chunk, and may ask what is still open while the line stands."""
        overrides = self._checked_overrides(conf, iou)
        bounds = checked("first_row", first_row, Pixel), checked("max_length", max_length, Count | None)
        recent = RecentFrames(is_strip=True)
        strip = Strip(self._inspectors, lambda chunk: recent.note(self.read(chunk)), overrides, *bounds)
        self._streams[strip] = overrides, recent
        return strip

    def reload(self, bundle: BundleSource | Bundle) -> None:
        """Switch to another bundle between two frames, under the same options. If that raises, the old one stays.

        The old bundle serves other threads while the new one is compiled and checked.
        """
        with self._reloading, contextlib.ExitStack() as unused:
            self._inspectors.check_open()
            old = self._inspectors.current
            new = unused.enter_context(contextlib.closing(self._load(bundle, old)))
            for overrides, _ in self._running_streams():
                new.call(overrides)
            if old.has_bulk_network:
                new.bulk_network()
            self._inspectors.replace(new)
            unused.pop_all()
            self._describe(bundle)
        logger.info("Switched from bundle %s to bundle %s.", old.bundle.id, new.bundle.id)

    def read(self, frame: FrameLike) -> Frame:
        """The frame, decoded and checked under this detector's `color` and `bit_depth`."""
        return as_frame(frame, self.color, self.settings.bit_depth)

    def raw_outputs(self, frame: FrameLike) -> dict[str, Floats]:
        """The head's outputs for every cell, before any threshold. Of a tiled frame, those of its first tile."""
        with self.lend() as inspector:
            return inspector.network.raw_outputs(*inspector.views.passes(self.read(frame))[0])

    def lend(self) -> contextlib.AbstractContextManager[Inspector]:
        """For edgesdk's own checks: the loaded bundle, which is neither freed nor replaced within the block."""
        return self._inspectors.lend()

    def usual_frames(self) -> set[Form]:
        """The forms of the frames and chunks that it has been getting, which a new bundle must take too."""
        return self._recent.usual().union(*(recent.usual() for _, recent in self._running_streams()))

    def close(self) -> None:
        """Stop streams, let running calls end, then free the back end's memory and threads."""
        self._inspectors.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._path or self.bundle, self.bundle.id, self.options)

    def __repr__(self) -> str:
        geometry = self.bundle.manifest.geometry
        return (
            f"Detector({len(self.names)} classes at {geometry.width}x{geometry.height}, "
            f"{self.precision} on {self.backend} {self.device})"
        )

    def _load(self, source: BundleSource | Bundle, serving: Inspector | None) -> Inspector:
        options, bundle = self.options, source if isinstance(source, Bundle) else read_bundle(source)
        settings = bundle.manifest.settings_with({name: options[name] for name in Settings.__struct_fields__})
        if checked("check_exposure", options["check_exposure"], bool | None) and not bundle.manifest.exposure:
            raise OptionError("check_exposure needs a bundle that knows your frames. Convert again with --data.")
        views = Views(bundle.manifest, settings, options["check_exposure"] is not False)
        if serving:
            check_takes_over(serving.views, views, self.usual_frames())
        precision = checked("precision", options["precision"] or None, Precision | None)
        threads = checked("threads", options["threads"], Count | None)

        is_in_memory = not isinstance(source, str | os.PathLike | Bundle)
        if checked("cache", options["cache"], bool | None) is None and is_in_memory:
            options["cache"] = False  # a compiled model holds the weights, and those from memory may be secret
        uses_cache = options["cache"] is not False

        def fastest_on_cpu() -> str | None:
            choice = CpuChoice(bundle, precision, threads, uses_cache)
            if serving:  # a timing would be spoilt by the frames that are being inspected
                return choice.remembered() or serving.runtime.name
            return choice.remembered() if isinstance(source, Bundle) else choice.fastest()

        def load(runtime: Runtime) -> Inspector:
            runtime.uses_cache = uses_cache
            return Inspector.load(runtime, bundle, views, precision)

        return load_on_first_able(options["backend"], options["device"], threads, load, fastest_on_cpu)

    def _describe(self, source: BundleSource | Bundle) -> None:
        """Sets the attributes that say what is in force."""
        inspector = self._inspectors.current
        runtime, call = inspector.runtime, inspector.call({})
        self._path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
        self.bundle, self.bundle_id = inspector.bundle, inspector.bundle.id
        self.names, self.settings, self.rules = (
            self.bundle.manifest.final_names,
            inspector.views.settings,
            inspector.rules,
        )
        self.thresholds = call.final_thresholds.copy()
        """The score that each class must exceed."""
        self.backend, self.device, self.precision = runtime.name, runtime.device, inspector.precision
        self.step_downs = tuple(runtime.step_downs)
        """What runs in a slower way than usual because the faster one failed on this GPU, and why."""
        self.workers = inspector.workers
        """How many concurrent calls keep the device busy."""
        level = logging.DEBUG if isinstance(source, Bundle) else logging.INFO  # edgesdk's own checks open many
        logger.log(level, "Running on %s %s (%s) in %s.", self.backend, runtime.version, self.device, self.precision)

    def _running_streams(self) -> list[_Stream]:
        streams = (reference() for reference in self._streams.keyrefs())
        return [self._streams[stream] for stream in streams if stream and _is_running(stream)]

    def _checked_overrides(self, conf: Conf | None, iou: float | None) -> dict[str, Any]:
        overrides = {"conf": conf, "iou": iou}
        self.settings.merged(overrides, self.names)
        return overrides


def _is_running(stream: Results | Strip) -> bool:
    return not stream.has_ended if isinstance(stream, Strip) else bool(getattr(stream, "gi_frame", None))


def _reopen(reference: Path | Bundle, bundle_id: str, options: dict[str, Any]) -> Detector:
    detector = Detector(reference, **options)
    if detector.bundle_id != bundle_id:
        detector.close()
        raise BundleError(f"{reference} is not the bundle that this detector was pickled with. Put that one there.")
    return detector
