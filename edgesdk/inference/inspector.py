"""One bundle with its settings, loaded on a back end. A `Detector` has one at a time."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, Manifest, Precision
from edgesdk.detections import Detections
from edgesdk.heads.rules import Conf, Rules, class_thresholds, override_rules
from edgesdk.images.frame import Frame
from edgesdk.inference.network import Network
from edgesdk.inference.regions import Regions
from edgesdk.inference.second_stage import SecondStage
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
    def __init__(self, runtime: Runtime, bundle: Bundle, settings: Manifest, precision: Precision) -> None:
        """`settings` is the bundle's manifest with the caller's options in it."""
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
            self._regions = Regions(self.network, settings)
            self.close = opened.pop_all().close

    @classmethod
    def load(cls, runtime: Runtime, bundle: Bundle, settings: Manifest, precision: Precision | None) -> "Inspector":
        """On a GPU, a default precision that fails gives way to the next higher one. One that was named never does."""
        if precision:
            return cls(runtime, bundle, settings, precision)
        default = runtime.default_precision(bundle, DETECTOR)
        order: tuple[Precision, ...] = ("int8", "fp16", "fp32")
        higher = order[order.index(default) + 1 :] * (runtime.device != "CPU")
        held = [each for each in higher if each in runtime.precisions and runtime.main_graph(bundle, each)]
        return _first_that_loads(lambda each: cls(runtime, bundle, settings, each), runtime, bundle, default, *held)

    def criteria(self, overrides: Overrides) -> Criteria:
        (rules, thresholds, _), (conf, iou) = self._criteria, overrides
        if conf is None and iou is None:
            return self._criteria
        return self._criteria_of(
            rules if iou is None else override_rules(rules, iou=iou),
            thresholds if conf is None else class_thresholds(conf, self.settings.final_names, thresholds),
        )

    def check_exposure(self, frame: Frame) -> None:
        if self.settings.exposure:
            self.settings.exposure.check(frame)

    def inspect(self, frame: Frame, criteria: Criteria, stopwatch: Stopwatch, bulk: bool) -> Detections:
        self.check_exposure(frame)
        found = self._regions.find(frame, criteria.rules, criteria.first_stage_thresholds, stopwatch, bulk)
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
