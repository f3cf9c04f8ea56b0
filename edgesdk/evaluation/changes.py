"""What a new bundle loses and gains beside an old one, each at its own settings."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from edgesdk.datasets import Sample
from edgesdk.datasets.discovery import list_frames, load_if_labelled
from edgesdk.datasets.samples import index_of
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import DatasetError, FrameError
from edgesdk.evaluation.agreement import has_counterpart
from edgesdk.evaluation.benchmark import time_each
from edgesdk.evaluation.matching import FALSE_ALARM, match_boxes
from edgesdk.evaluation.verify import SCORE_MARGIN
from edgesdk.options import Share, checked
from edgesdk.system.arrays import Array
from edgesdk.system.concurrency import ordered_map

# One class may fall by this much, if the budget is smaller. A fall by one box does not count.
CLASS_DROP = 0.1
_SHOWN_FRAMES, _TIMED_FRAMES, _TIMED_TURNS = 12, 12, 3


class ClassChange(Struct, frozen=True):
    """Without labels, `boxes` are the old bundle's clear detections, and nothing is a false alarm."""

    name: str
    boxes: int
    lost: int
    gained: int
    found_before: int
    found_after: int
    false_alarms_before: int
    false_alarms_after: int

    @property
    def recall_drop(self) -> float:
        return (self.found_before - self.found_after) / max(self.boxes, 1)


class Side(Struct, frozen=True):
    bundle_id: str
    backend: str
    precision: str
    median_ms: float


class BundleChanges(Struct, frozen=True):
    passed: bool
    verdict: str
    has_labels: bool
    frames: int
    changed_frames: int
    max_drop: float
    total: ClassChange
    classes: list[ClassChange]
    old: Side
    new: Side


class ChangedFrame(NamedTuple):
    sample: Sample
    old: Detections
    new: Detections
    lost: int
    gained: int


def compare_bundles(
    old: Detector,
    new: Detector,
    data: Path,
    *,
    split: str = "val",
    max_drop: float = 0.01,
    progress: Callable[[int], contextlib.AbstractContextManager[Callable[[], None]]] = lambda _: contextlib.nullcontext(
        lambda: None
    ),
) -> tuple[BundleChanges, list[ChangedFrame]]:
    """The changes, and the frames that changed most. Classes are matched by name."""
    max_drop, labelled = checked("max_drop", max_drop, Share), load_if_labelled(data, split)
    names = shared_names(old, new)
    if has_labels := bool(labelled and labelled.has_boxes):
        assert labelled is not None
        samples = labelled.in_order_of(names).samples
    else:
        samples = [Sample(file) for file in list_frames(data, split)]

    def inspect(sample: Sample) -> tuple[Array, ChangedFrame]:
        results = [_result(detector, sample, names) for detector in (old, new)]
        columns = _against_labels(sample, *results) if has_labels else _against_old(*results)
        counts = np.array([np.bincount(each, minlength=len(names)) for each in columns])
        return counts, ChangedFrame(
            sample, results[0].found, results[1].found, int(counts[1].sum()), int(counts[2].sum())
        )

    totals, changed = np.zeros((7, len(names)), np.int64), 0
    shown: list[ChangedFrame] = []
    with progress(len(samples)) as step:
        for counts, frame in ordered_map(inspect, samples, new.workers):
            totals += counts
            if frame.lost or frame.gained or (counts[5] != counts[6]).any():
                changed += 1
                shown = sorted([*shown, frame], key=lambda each: (each.lost, each.gained), reverse=True)[:_SHOWN_FRAMES]
            step()
    total = ClassChange("all", *totals.sum(axis=1).tolist())
    if not total.boxes:
        raise DatasetError(
            f"The old bundle finds nothing in {data}, so there is nothing to lose. Add frames with defects."
        )
    classes = [ClassChange(name, *own) for name, own in zip(names, totals.T.tolist(), strict=True) if any(own)]
    result = BundleChanges(
        *_verdict(total, classes, max_drop),
        has_labels,
        len(samples),
        changed,
        max_drop,
        total,
        classes,
        *_timed(old, new, samples),
    )
    return result, shown


def shared_names(old: Detector, new: Detector) -> list[str]:
    return [*old.names, *(name for name in new.names if index_of(name, old.names) < 0)]


class _Result(NamedTuple):
    found: Detections
    """Under the class ids of both bundles."""
    clear: Detections
    """Those that are not close to their threshold."""


def _result(detector: Detector, sample: Sample, names: Sequence[str]) -> _Result:
    frame = detector.read(sample.image)
    try:
        found = detector.predict(frame, bulk=True)
    except FrameError as error:
        raise FrameError(f"{sample.image}, with bundle {detector.bundle_id}: {error}") from None
    sample.note_size(frame.size)
    is_clear = found.confidence > detector.thresholds[found.class_id] + SCORE_MARGIN[detector.precision]
    found = dataclasses.replace(
        found, class_id=np.array([index_of(name, names) for name in found.class_name.tolist()], np.int64)
    )
    return _Result(found, found[is_clear])


def _against_labels(sample: Sample, old: _Result, new: _Result) -> list[Array]:
    """The class ids for each count of `ClassChange`."""
    matches = [match_boxes(each.found, sample, by_class=True) for each in (old, new)]
    before, after = (np.isin(np.arange(len(sample.labels)), matched) for matched in matches)
    labels = [sample.class_ids[each] for each in (~sample.crowd, before & ~after, after & ~before, before, after)]
    return labels + [
        each.found.class_id[matched == FALSE_ALARM] for each, matched in zip((old, new), matches, strict=True)
    ]


def _against_old(old: _Result, new: _Result) -> list[Array]:
    classes, is_kept = old.clear.class_id, has_counterpart(old.clear, new.found)
    gained = new.clear.class_id[~has_counterpart(new.clear, old.found)]
    return [classes, classes[~is_kept], gained, classes, classes[is_kept], classes[:0], classes[:0]]


def _verdict(total: ClassChange, classes: Sequence[ClassChange], max_drop: float) -> tuple[bool, str]:
    limits = [
        (total, max_drop),
        *((each, max(max_drop, CLASS_DROP)) for each in classes if each.found_before - each.found_after > 1),
    ]
    failures = [
        f"The recall of {'all classes' if each is total else each.name} drops by {each.recall_drop:.3f}, "
        f"and {limit:g} is allowed."
        for each, limit in limits
        if each.recall_drop > limit + 1e-9
    ]
    change = f"Recall changes by {-total.recall_drop + 0:+.3f}. A drop of {max_drop:g} is allowed."
    return not failures, " ".join(failures) or change


def _timed(old: Detector, new: Detector, samples: Sequence[Sample]) -> tuple[Side, Side]:
    """In turns, so that whatever the machine does to one it does to both."""
    times: dict[Any, list[float]] = {old: [], new: []}
    frames = {each: [each.read(sample.image) for sample in samples[:_TIMED_FRAMES]] for each in times}
    for detector in [*times] * _TIMED_TURNS:
        times[detector] += time_each(detector, frames[detector])[0]["total"]
    first, second = (
        Side(each.bundle_id, each.backend, each.precision, round(float(np.median(times[each])), 2))
        for each in (old, new)
    )
    return first, second
