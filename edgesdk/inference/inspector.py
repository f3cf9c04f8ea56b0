"""One bundle with its settings, loaded on a back end. A `Detector` has one at a time."""

import contextlib
import dataclasses
import logging
import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, Precision
from edgesdk.bundle.settings import Settings
from edgesdk.detections import Detections, moved
from edgesdk.errors import BundleError
from edgesdk.images.frame import Frame
from edgesdk.inference.counting import counted
from edgesdk.inference.letterbox import place
from edgesdk.inference.network import Call, Network
from edgesdk.inference.regions import needs_whole_frame
from edgesdk.inference.second_stage import SecondStage
from edgesdk.inference.tiling.tiler import find_in_tiles
from edgesdk.inference.views import Views
from edgesdk.runtimes import Runtime
from edgesdk.runtimes.step_down import or_step_down
from edgesdk.system.stopwatch import Stopwatch

logger = logging.getLogger(__name__)


class Inspector:
    def __init__(self, runtime: Runtime, bundle: Bundle, views: Views, precision: Precision) -> None:
        self.runtime, self.bundle, self.views, self.precision = runtime, bundle, views, precision
        self._bulk_runtime, self._process, self._compiling = runtime.for_throughput(), os.getpid(), threading.Lock()
        self.workers, self._names = self._bulk_runtime.workers, np.array(bundle.manifest.final_names)
        self._stamp: dict[str, Any] = {"pixel_size": views.settings.pixel_size, "bundle_id": bundle.id}
        self.rules = views.settings.applied_to(bundle.manifest.model_rules)
        self._usual_call = self._call_under(views.settings)
        runtime.check_precision(precision)  # before a classifier, which is never INT8, is loaded for nothing
        self._opened = contextlib.ExitStack()
        with contextlib.ExitStack() as unless_loaded:
            unless_loaded.callback(self.close)
            self._second_stage = None
            if classifier := bundle.manifest.classifier:
                self._second_stage = SecondStage(runtime, bundle, classifier, precision, self._opened)
            self.network = Network(runtime, bundle, precision, self._opened)
            """Set up for the least delay."""
            self._bulk_network = self.network if self._bulk_runtime is runtime else None
            if views.settings.tile:
                self.bulk_network()  # now, so that the first frame does not wait for a compilation
            unless_loaded.pop_all()

    @classmethod
    def load(cls, runtime: Runtime, bundle: Bundle, views: Views, precision: Precision | None) -> "Inspector":
        """On a GPU, a default precision that fails gives way to the next higher one. One that was named never does."""
        first = precision or runtime.default_precision(bundle, DETECTOR)
        order: tuple[Precision, ...] = ("int8", "fp16", "fp32")
        higher = () if precision or runtime.device == "CPU" else order[order.index(first) + 1 :]
        held = [each for each in higher if each in runtime.precisions and runtime.main_graph(bundle, each)]
        return _first_that_loads(lambda each: cls(runtime, bundle, views, each), runtime, bundle, first, *held)

    @property
    def has_bulk_network(self) -> bool:
        return self._bulk_network is not None

    def bulk_network(self) -> Network:
        """For `workers` concurrent callers who care when the last frame is done. It is compiled on first use."""
        if self._process != os.getpid():  # a fork leaves the threads of the streams behind
            return self.network
        with self._compiling:
            try:
                if self._bulk_network is None:
                    self._bulk_network = Network(self._bulk_runtime, self.bundle, self.precision, self._opened)
            except BundleError as error:
                logger.warning("Going on without the set-up for throughput: the bundle has changed. %s", str(error))
                self._bulk_network = self.network
            return self._bulk_network

    def call(self, overrides: Mapping[str, Any], stopwatch: Stopwatch | None = None) -> Call:
        """`overrides` are the settings that one call changes."""
        call = self._usual_call
        if any(value is not None for value in overrides.values()):
            call = self._call_under(self.views.settings.merged(overrides, self.bundle.manifest.final_names))
        return Call(call.rules, call.thresholds, call.final_thresholds, stopwatch or Stopwatch())

    def inspect(self, frame: Frame, call: Call, bulk: bool) -> Detections:
        region, view = self.views.admit(frame)
        network, manifest = self.bulk_network() if bulk else self.network, self.bundle.manifest
        if view.placement and region is not frame and needs_whole_frame(manifest, frame.size, region.size):
            found, region = network.find(frame, place(frame.size, manifest.geometry), call, view.region), frame
        elif view.placement:
            found = network.find(region, view.placement, call)
        else:
            found = find_in_tiles(self.bulk_network(), self.views.tiles, region, call)
        if region is not frame:
            found = moved(found, *view.region[:2], frame.size)
        found = self.finished(frame, found, call)
        if (settings := self.views.settings).has_rules:
            found = counted(found, settings, settings.max_det if settings.tile else self.rules.max_det)
            call.stopwatch.lap("postprocess")
        return found

    def finished(self, frame: Frame, found: Detections, call: Call) -> Detections:
        """The first stage's result, named by any classifier, and with what the caller needs to know of the bundle."""
        if self._second_stage:
            call.stopwatch.lap("postprocess")
            probabilities = self._second_stage.probabilities(frame, found.xyxy, call.stopwatch)
            class_id = probabilities.argmax(axis=1).astype(np.int64)
            found = dataclasses.replace(
                found, class_id=class_id, class_name=self._names[class_id], class_confidence=probabilities.max(axis=1)
            )[found.confidence > call.final_thresholds[class_id]]
        found = Detections(**vars(found) | self._stamp)
        call.stopwatch.lap("postprocess")
        return found

    def close(self) -> None:
        self._opened.close()

    def _call_under(self, settings: Settings) -> Call:
        manifest = self.bundle.manifest
        rules, final = settings.applied_to(manifest.model_rules), settings.thresholds(len(self._names))
        first = np.full(len(manifest.names), final.min()) if manifest.classifier else final
        if settings.has_rules:  # or else boxes that do not count could crowd out one that does
            rules = msgspec.structs.replace(rules, max_det=sys.maxsize)
        return Call(rules, first, final, Stopwatch())


def _first_that_loads(
    load: Callable[[Precision], Inspector], runtime: Runtime, bundle: Bundle, first: Precision, *others: Precision
) -> Inspector:
    if not others:
        return load(first)
    return or_step_down(
        runtime,
        bundle.manifest.checksums,
        f"The model runs in {others[0].upper()} and not in {first.upper()}.",
        lambda: load(first),
        lambda: _first_that_loads(load, runtime, bundle, *others),
    )
