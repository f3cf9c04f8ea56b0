"""What a new bundle loses and gains beside an old one, each at its own settings."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from edgesdk.bundle.sign_off import Targets
from edgesdk.datasets import LabelledSet, Sample
from edgesdk.datasets.discovery import list_frames, load_if_labelled
from edgesdk.datasets.samples import index_of
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import DatasetError, FrameError
from edgesdk.evaluation.acceptance import Acceptance, Check, Outcome, accept, targets_in_force
from edgesdk.evaluation.agreement import has_counterpart
from edgesdk.evaluation.benchmark import time_each
from edgesdk.evaluation.bounds import rises_clearly
from edgesdk.evaluation.counting import (
    boxes_that_count,
    inspected_files,
    labels_that_count,
    over_thresholds,
    under_names,
)
from edgesdk.evaluation.curves import Scored
from edgesdk.evaluation.matching import FALSE_ALARM, match_boxes
from edgesdk.evaluation.parts import Parts, PartScore, clearly_worse, judge_parts
from edgesdk.evaluation.scores import inspect_images
from edgesdk.evaluation.verify import SCORE_MARGIN
from edgesdk.options import Share, checked
from edgesdk.system.arrays import Array

# One class may fall by this much, if the budget is smaller. A fall by one box does not count.
CLASS_DROP = 0.1
# False alarms may rise by this share of their number.
_MORE_ALARMS = 0.1
_TIMED_FRAMES, _TIMED_TURNS = 12, 3
_NO_TARGETS = Targets()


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
    parts: PartScore | None = None
    map50: float | None = None
    """Both are None without labels."""


class BundleChanges(Struct, frozen=True, kw_only=True):
    passed: bool
    verdict: str
    acceptance: Outcome | None
    """Of the new bundle. None with no target or no labels."""
    targets: list[Check]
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
    counts: ClassChange
    is_lost: NDArray[np.bool_]
    """For each label; or without labels, for each of the old bundle's detections."""
    worse_as: str
    """What the part has become, such as an escape."""


class Compared(NamedTuple):
    changes: BundleChanges
    outcome: Outcome | Literal["not worse"]
    frames: list[ChangedFrame]
    """Those that changed, worst first."""
    names: list[str]


def compare_bundles(
    old: Detector,
    new: Detector,
    data: Path,
    *,
    split: str = "val",
    max_drop: float = 0.01,
    targets: Targets = _NO_TARGETS,
    progress: Callable[[int], contextlib.AbstractContextManager[Callable[[], None]]] = lambda _: contextlib.nullcontext(
        lambda: None
    ),
) -> Compared:
    """Classes are matched by name. The new bundle must prove the given targets, and must not fail the stored ones."""
    max_drop, given = checked("max_drop", max_drop, Share), load_if_labelled(data, split)
    names = [*old.names, *(name for name in new.names if index_of(name, old.names) < 0)]
    if given and any(sample.is_bad for sample in given.samples):
        as_any_class = any(side.bundle.manifest.is_anomaly_model for side in (old, new))
        labelled, has_labels = _counted_by_either(under_names(given, names, as_any_class), old, new), True
    elif targets:
        raise DatasetError(f"Targets are judged against labels, and {data} has none. Give a labelled set.")
    else:
        labelled, has_labels = LabelledSet(names, [Sample(file) for file in list_frames(data, split)]), False
    samples = labelled.samples
    with progress(2 * len(samples)) as step:
        runs = [_run(detector, labelled, names, step, has_labels) for detector in (old, new)]
    counts, frames = _changes_by_frame(labelled, runs[0], runs[1], has_labels)
    total = ClassChange("all", *counts.sum(axis=(0, 2)).tolist())
    if not total.boxes and not has_labels:
        raise DatasetError(
            f"The old bundle finds nothing in {data}, so there is nothing to lose. Add frames with defects."
        )
    by_class = zip(labelled.names, counts.sum(axis=0).T.tolist(), strict=True)
    classes = [ClassChange(name, *own) for name, own in by_class if any(own)]

    sides, failures, acceptance = _timed(old, new, samples, runs), _recall_failures(total, classes, max_drop), None
    if has_labels:
        failures = clearly_worse(runs[0].parts, runs[1].parts, max_drop) + failures
        alarms = counts[:, -2:].sum(axis=2).T
        if rises_clearly(alarms[0], alarms[1], max(max_drop * total.boxes, _MORE_ALARMS * total.false_alarms_before)):
            failures.append(f"false alarms rise from {total.false_alarms_before} to {total.false_alarms_after}")
        sides = [replace(side, parts=run.parts.score) for side, run in zip(sides, runs, strict=True)]
        acceptance = _acceptance(old, new, runs[1], labelled, targets)
    if labelled.has_boxes:
        before, after = (Scored(run.every, run.working, labelled, 0).map50() for run in runs)
        sides = [replace(side, map50=float(each[0])) for side, each in zip(sides, (before, after), strict=True)]
        if before[0] - after[0] > max_drop + 1e-9 and np.percentile(before - after, 5) > 0:
            failures.append(f"mAP50 drops from {before[0]:.3f} to {after[0]:.3f}")

    sentences = [f"The new bundle is worse: {'; '.join(failures)}."] if failures else []
    if acceptance and acceptance.outcome != "passed":
        sentences += acceptance.failures or ["Its targets are not proven here: edgesdk eval says why."]
    outcome = _outcome(bool(failures), acceptance, must_prove=bool(targets))
    changes = BundleChanges(
        passed=outcome in ("passed", "not worse"),
        verdict=" ".join([*sentences, _figures(total, sides, runs)]),
        acceptance=acceptance.outcome if acceptance else None,
        targets=acceptance.checks if acceptance else [],
        has_labels=has_labels,
        frames=len(samples),
        changed_frames=len(frames),
        max_drop=max_drop,
        total=total,
        classes=classes,
        old=sides[0],
        new=sides[1],
    )
    return Compared(changes, outcome, frames, labelled.names)


class _Run(NamedTuple):
    """One bundle's results, under the class ids of both."""

    every: list[Detections]
    working: list[Detections]
    is_clear: list[NDArray[np.bool_]]
    """Which of `working` are not close to their threshold."""
    parts: Parts


def _counted_by_either(labelled: LabelledSet, old: Detector, new: Detector) -> LabelledSet:
    """A defect that the new bundle no longer looks for is lost all the same."""
    # The set has the classes of both bundles, so a least size by class is taken at its lowest.
    pairs = ([labels_that_count(each, side.settings, False) for side in (old, new)] for each in labelled.samples)
    return dataclasses.replace(labelled, samples=[max(pair, key=lambda each: len(each.labels)) for pair in pairs])


def _run(
    detector: Detector, labelled: LabelledSet, names: Sequence[str], step: Callable[[], None], has_labels: bool
) -> _Run:
    try:
        every, working = inspect_images(detector, labelled.samples, step, count_refusals=has_labels)
    except FrameError as error:
        raise FrameError(f"With bundle {detector.bundle_id}, {error}") from None
    working, clear = (
        over_thresholds(working, detector.thresholds),
        detector.thresholds + SCORE_MARGIN[detector.precision],
    )
    is_clear = [found.confidence > clear[found.class_id] for found in working]
    shared_ids = np.array([index_of(name, names) for name in detector.names], np.int64)
    every, working = (
        [dataclasses.replace(found, class_id=shared_ids[found.class_id]) for found in each] for each in (every, working)
    )
    return _Run(every, working, is_clear, judge_parts(working, labelled.samples))


def _changes_by_frame(
    labelled: LabelledSet, old: _Run, new: _Run, has_labels: bool
) -> tuple[Array, list[ChangedFrame]]:
    """An array of frames by the counts of `ClassChange` by classes, and the frames that changed."""
    counts, frames = [], []
    results = (boxes_that_count(run.working, labelled) for run in (old, new))
    for index, (sample, before, after) in enumerate(zip(labelled.samples, *results, strict=True)):
        worse_as = ""
        if has_labels:
            columns, is_lost = _against_labels(sample, before, after)
            if new.parts.is_wrong[index] and not old.parts.is_wrong[index]:
                worse_as = "an escape" if sample.is_bad else "a false reject"
        else:
            columns, is_lost = _against_old(before, after, old.is_clear[index], new.is_clear[index])
        counts.append(np.array([np.bincount(each, minlength=len(labelled.names)) for each in columns]))
        own = ClassChange(sample.image.name, *counts[-1].sum(axis=1).tolist())
        has_other_verdict = has_labels and new.parts.is_wrong[index] != old.parts.is_wrong[index]
        if has_other_verdict or own.lost or own.gained or own.false_alarms_before != own.false_alarms_after:
            frames.append(ChangedFrame(sample, before, after, own, is_lost, worse_as))

    def harm(frame: ChangedFrame) -> tuple[int, ...]:
        own = frame.counts
        alarms = own.false_alarms_after - own.false_alarms_before
        return frame.worse_as == "an escape", bool(frame.worse_as), own.lost, alarms, own.gained

    return np.array(counts), sorted(frames, key=harm, reverse=True)


def _against_labels(sample: Sample, old: Detections, new: Detections) -> tuple[list[Array], NDArray[np.bool_]]:
    """The class ids for each count of `ClassChange`, and which labels are lost."""
    matches = [match_boxes(found, sample, by_class=True) for found in (old, new)]
    before, after = (np.isin(np.arange(len(sample.labels)), matched) for matched in matches)
    labels = [sample.class_ids[each] for each in (~sample.crowd, before & ~after, after & ~before, before, after)]
    alarms = [found.class_id[matched == FALSE_ALARM] for found, matched in zip((old, new), matches, strict=True)]
    return labels + alarms, before & ~after


def _against_old(
    old: Detections, new: Detections, was_clear: NDArray[np.bool_], is_clear: NDArray[np.bool_]
) -> tuple[list[Array], NDArray[np.bool_]]:
    is_kept, classes = has_counterpart(old, new), old.class_id
    is_lost, gained = was_clear & ~is_kept, new.class_id[is_clear & ~has_counterpart(new, old)]
    boxes, none = classes[was_clear], classes[:0]
    return [boxes, classes[is_lost], gained, boxes, classes[was_clear & is_kept], none, none], is_lost


def _recall_failures(total: ClassChange, classes: Sequence[ClassChange], max_drop: float) -> list[str]:
    limits = [
        (total, max_drop),
        *((each, max(max_drop, CLASS_DROP)) for each in classes if each.found_before - each.found_after > 1),
    ]
    return [
        f"the recall of {'all classes' if each is total else each.name} drops by {each.recall_drop:.3f}, "
        f"where {limit:g} is allowed"
        for each, limit in limits
        if each.recall_drop > limit + 1e-9
    ]


def _acceptance(old: Detector, new: Detector, run: _Run, labelled: LabelledSet, given: Targets) -> Acceptance | None:
    """A new bundle with no targets is held to those of the old one."""
    targets = targets_in_force((new if new.bundle.manifest.targets else old).bundle.manifest, given)
    return accept(targets, run.working, labelled, new) if targets else None


def _outcome(is_worse: bool, acceptance: Acceptance | None, must_prove: bool) -> Outcome | Literal["not worse"]:
    if is_worse:
        return "failed"
    if acceptance is None or (acceptance.outcome == "not proven" and not must_prove):
        return "not worse"
    return acceptance.outcome


def _figures(total: ClassChange, sides: Sequence[Side], runs: Sequence[_Run]) -> str:
    old, new = sides
    if not (old.parts and new.parts):
        before, after = (run.parts.score.good_rejected for run in runs)
        return (
            f"It loses {total.lost} of the old bundle's {total.boxes} boxes and adds {total.gained}, which may be "
            f"false alarms. Rejected frames go from {before} to {after}."
        )
    figures = [
        f"escapes {old.parts.bad_let_through} to {new.parts.bad_let_through} of {new.parts.bad}",
        f"false rejects {old.parts.good_rejected} to {new.parts.good_rejected} of {new.parts.good}",
        f"false alarms {total.false_alarms_before} to {total.false_alarms_after}",
    ]
    if total.boxes:
        figures.append(f"recall {total.found_before / total.boxes:.3f} to {total.found_after / total.boxes:.3f}")
        figures.append(f"mAP50 {old.map50:.3f} to {new.map50:.3f}")
    return f"From old to new: {', '.join(figures)}."


def _timed(old: Detector, new: Detector, samples: Sequence[Sample], runs: Sequence[_Run]) -> list[Side]:
    """In turns, so that whatever the machine does to one it does to both."""
    times: dict[Any, list[float]] = {old: [], new: []}
    frames = {
        detector: [detector.read(file) for file in inspected_files(samples, run.working)[:_TIMED_FRAMES]]
        for detector, run in zip((old, new), runs, strict=True)
    }
    for detector in [*times] * _TIMED_TURNS:
        times[detector] += time_each(detector, frames[detector])[0]["total"]
    return [
        Side(each.bundle_id, each.backend, each.precision, round(float(np.median(times[each])), 2))
        for each in (old, new)
    ]
