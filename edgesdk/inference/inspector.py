"""One bundle with its settings, loaded on a back end. A `Detector` has one at a time."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, Precision
from edgesdk.detections import Detections, moved
from edgesdk.heads.rules import Conf, Rules, class_thresholds, override_rules
from edgesdk.images.frame import Frame
from edgesdk.inference.network import Network
from edgesdk.inference.second_stage import SecondStage
from edgesdk.inference.tiling.tiler import find_in_tiles
from edgesdk.inference.views import Views
from edgesdk.runtimes import Runtime
from edgesdk.runtimes.step_down import or_step_down
from edgesdk.system.arrays import Floats
from edgesdk.system.stopwatch import Stopwatch


class Overrides(NamedTuple):
    """What one call changes."""

    conf: Conf | None = None
    iou: float | None = None


class Criteria(NamedTuple):
    rules: Rules
    thresholds: Floats
    first_stage_thresholds: Floats
    """A box's class, and so its threshold, may be known only after a classifier. These are then all the lowest."""


class Inspector:
    def __init__(self, runtime: Runtime, bundle: Bundle, views: Views, precision: Precision) -> None:
        self.views, settings = views, views.manifest
        self.bundle, self.settings, self.runtime, self.precision = bundle, settings, runtime, precision
        self._names = np.array(settings.final_names)
        self._stamp: dict[str, Any] = {"pixel_size": settings.station.pixel_size, "bundle_id": bundle.id}
        self._criteria = self._criteria_of(settings.rules, settings.thresholds)
        runtime.check_precision(precision)  # before a classifier, which is never INT8, is loaded for nothing
        with contextlib.ExitStack() as opened:
            self._second_stage = None
            if settings.classifier:
                self._second_stage = SecondStage(runtime, bundle, settings.classifier, precision)
                opened.callback(self._second_stage.close)
            self.network = opened.enter_context(contextlib.closing(Network(runtime, bundle, precision)))
            if views.tiles:
                self.network.graphs(bulk=True)  # now, so that the first frame does not wait for a compilation
            self.close = opened.pop_all().close

    @classmethod
    def load(cls, runtime: Runtime, bundle: Bundle, views: Views, precision: Precision | None) -> "Inspector":
        """On a GPU, a default precision that fails gives way to the next higher one. One that was named never does."""
        if precision:
            return cls(runtime, bundle, views, precision)
        default = runtime.default_precision(bundle, DETECTOR)
        order: tuple[Precision, ...] = ("int8", "fp16", "fp32")
        higher = order[order.index(default) + 1 :] * (runtime.device != "CPU")
        held = [each for each in higher if each in runtime.precisions and runtime.main_graph(bundle, each)]
        return _first_that_loads(lambda each: cls(runtime, bundle, views, each), runtime, bundle, default, *held)

    def criteria(self, overrides: Overrides) -> Criteria:
        (rules, thresholds, _), (conf, iou) = self._criteria, overrides
        if conf is None and iou is None:
            return self._criteria
        return self._criteria_of(
            rules if iou is None else override_rules(rules, iou=iou),
            thresholds if conf is None else class_thresholds(conf, self.settings.final_names, thresholds),
        )

    def inspect(self, frame: Frame, criteria: Criteria, stopwatch: Stopwatch, bulk: bool) -> Detections:
        (region, view), (rules, _, thresholds) = self.views.admit(frame), criteria
        if self.views.tiles and view.grid:
            most = self.settings.station.max_det
            found = find_in_tiles(
                self.network, self.views.tiles, view.grid, view.looks, region, rules, thresholds, most, stopwatch
            )
        else:
            found = self.network.graphs(bulk).find(region, view.looks[0][1], rules, thresholds, stopwatch)
        if region is not frame:
            found = moved(found, *view.region[:2], frame.size)
        stopwatch.lap("postprocess")
        return self.finished(frame, found, criteria, stopwatch)

    def finished(self, frame: Frame, found: Detections, criteria: Criteria, stopwatch: Stopwatch) -> Detections:
        """The first stage's result, named by any classifier, and with what the caller needs to know of the bundle."""
        if self._second_stage:
            probabilities = self._second_stage.probabilities(frame, found.xyxy, stopwatch)
            class_id = probabilities.argmax(axis=1).astype(np.int64)
            found = dataclasses.replace(
                found, class_id=class_id, class_name=self._names[class_id], class_confidence=probabilities.max(axis=1)
            )[found.confidence > criteria.thresholds[class_id]]
        found = Detections(**vars(found) | self._stamp)
        stopwatch.lap("postprocess")
        return found

    def _criteria_of(self, rules: Rules, thresholds: Floats) -> Criteria:
        lowest = np.full(self.settings.head.num_classes, thresholds.min())
        return Criteria(rules, thresholds, lowest if self.settings.classifier else thresholds)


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
