"""What pruning costs against the whole model: the INT8 gate, and also sizes, false alarms and changed frames."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import CLASS_BOXES, Figure, Gate, PruningGate
from edgesdk.bundle.manifest import Precision
from edgesdk.converters.inputs.samples import spread
from edgesdk.converters.int8.gate import drop_between, judge, limited_drops, lost_targets
from edgesdk.converters.int8.search import CPUS, Target, backend_for
from edgesdk.converters.pruning.changed_frames import CHANGES, Change
from edgesdk.datasets import LabelledSet, Sample
from edgesdk.detector import Detector
from edgesdk.evaluation.average_precision import SIZES
from edgesdk.evaluation.changes import CLASS_DROP
from edgesdk.evaluation.counting import labels_for
from edgesdk.evaluation.curves import Scored, pseudo_labels, resamplings
from edgesdk.evaluation.matching import FALSE_ALARM, box_areas, match_boxes
from edgesdk.evaluation.scores import Results, inspect_images
from edgesdk.evaluation.verify import SCORE_MARGIN
from edgesdk.system.arrays import Array
from edgesdk.system.progress import logged_progress

_SIZE_BOUNDS = (32**2, 96**2)
# Changed frames are harder than any that the line gives today, so together they may lose this many budgets.
_BUDGETS_FOR_CHANGED = 2


class _View(NamedTuple):
    """Some frames under one change, or as they are, with what the whole model finds in them."""

    change: Change | None
    labelled: LabelledSet
    whole: Results


class Judge:
    def __init__(
        self, whole: Bundle, frames: Sequence[Sample], labelled: LabelledSet | None, each_changed: int
    ) -> None:
        """`labelled` holds the same frames, if they have labels. Each change is made to `each_changed` of them."""
        self._whole = whole
        self._manifest, self._margin = whole.first_stage().manifest, None if labelled else SCORE_MARGIN["int8"]
        labelled = labelled and labels_for(whole.manifest, labelled)
        samples, roi = labelled.samples if labelled else list(frames), self._manifest.settings.roi
        sets: list[tuple[Change | None, list[Sample]]] = [(None, samples)]
        for index, made in enumerate(CHANGES):
            some = spread(samples[index:] + samples[:index], each_changed)
            sets.append((made, [made.of_sample(sample, roi) for sample in some]))
        self._views = []
        for (change, own), results in zip(sets, self._inspect(whole, None, sets), strict=True):
            if labelled:
                truth = dataclasses.replace(labelled, samples=own)
            else:
                files, names, conf = [each.image for each in own], self._manifest.names, self._manifest.thresholds
                truth = pseudo_labels(files, results.every, names, conf, SCORE_MARGIN["int8"])
            self._views.append(_View(change, truth, results))

    @property
    def labelled(self) -> LabelledSet:
        """The frames as they are, with their labels or else the whole model's boxes."""
        return self._views[0].labelled

    def decide(self, pruned: Bundle, int8_for: Target | None, max_drop: float) -> PruningGate:
        """With no target, it judges FP32."""
        results, class_limit = self._results(pruned, int8_for), max(CLASS_DROP, max_drop)
        before, after = self._scored(self._views[:1], results[:1])
        gate = judge(before, after, max_drop, self._margin)
        failures = [*gate.failures]
        if self._margin is None and pruned.manifest.classifier is None:
            failures += lost_targets(before, after, pruned.manifest.targets)
        figures = _of_matches(before, after, class_limit, max_drop)
        together = self._scored(self._views[1:], results[1:])
        figures += _of_frames("all changed", *together, _BUDGETS_FOR_CHANGED * max_drop)
        for change, view, own in zip(CHANGES, self._views[1:], results[1:], strict=True):
            figures += _of_frames(change.name, *self._scored([view], [own]), class_limit)
        failures += [
            f"{each.name} goes from {each.drop.before:.3f} to {each.drop.after:.3f}, by more than {each.limit:.3g}"
            for each in figures
            if _share_of_limit(each) > 1 + 1e-9
        ]
        gate = replace(gate, failures=failures)
        if int8_for is None:
            return PruningGate("fp32", gate, figures)
        return PruningGate("int8", replace(gate, target=int8_for.name, simulated=int8_for.symmetric), figures)

    def strain(self, pruned: Bundle, max_drop: float) -> tuple[float, str, Gate]:
        """The share of its limit that the worst figure uses, and its name. All frames count together."""
        before, after = self._scored(self._views, self._results(pruned, None))
        gate, class_limit = judge(before, after, max_drop, self._margin), max(CLASS_DROP, max_drop)
        figures = _of_matches(before, after, class_limit, max_drop)
        drops = limited_drops(gate.map50, gate.recall, gate.classes, max_drop)
        shares = {name: drop.fall / limit for name, drop, limit in drops}
        shares |= {figure.name: _share_of_limit(figure) for figure in figures}
        worst = max(shares, key=shares.__getitem__)
        return shares[worst], worst, gate

    def _results(self, bundle: Bundle, int8_for: Target | None) -> list[Results]:
        return self._inspect(bundle, int8_for, [(view.change, view.labelled.samples) for view in self._views])

    def _inspect(
        self, bundle: Bundle, int8_for: Target | None, sets: Sequence[tuple[Change | None, list[Sample]]]
    ) -> list[Results]:
        which = "whole" if bundle is self._whole else "pruned"
        step = logged_progress(f"Running the {which} model", sum(len(samples) for _, samples in sets))
        precision: Precision = "int8" if int8_for else "fp32"
        backend, roi = backend_for(bundle, int8_for or CPUS, precision), self._manifest.settings.roi
        with Detector(bundle.first_stage(), backend=backend, precision=precision, check_exposure=False) as detector:
            return [
                inspect_images(detector, samples, step, change=change and functools.partial(change.of_frame, roi=roi))
                for change, samples in sets
            ]

    def _scored(self, views: Sequence[_View], results: Sequence[Results]) -> tuple[Scored, Scored]:
        """The whole model and the pruned one, on these views together."""
        samples = [sample for view in views for sample in view.labelled.samples]
        labelled = dataclasses.replace(self.labelled, samples=samples)

        def scored(parts: Sequence[Results]) -> Scored:
            every = [found for part in parts for found in part.every]
            working = [found for part in parts for found in part.working]
            return Scored(every, working, labelled, self._manifest.thresholds)

        return scored([view.whole for view in views]), scored(results)


def _share_of_limit(figure: Figure) -> float:
    return 0 if figure.limit is None else figure.worsening / figure.limit


def _of_frames(name: str, before: Scored, after: Scored, limit: float) -> list[Figure]:
    if not (boxes := int(before.boxes[0].sum())):
        return [_unmeasured(f"recall on {name} frames")]
    drops = judge(before, after, 1, 0).drops
    judged_at = limit if boxes >= CLASS_BOXES else None
    return [Figure(f"{figure} on {name} frames", boxes, drop, judged_at) for figure, drop in drops.items()]


def _of_matches(before: Scored, after: Scored, class_limit: float, max_drop: float) -> list[Figure]:
    samples = before.labelled.samples
    matches = [
        [match_boxes(found, sample, by_class=True) for found, sample in zip(side.working, samples, strict=True)]
        for side in (before, after)
    ]
    return [*_of_sizes(samples, matches, class_limit), _of_false_alarms(int(before.boxes[0].sum()), matches, max_drop)]


def _of_sizes(samples: Sequence[Sample], matches: list[list[Array]], limit: float) -> Iterator[Figure]:
    """Pruning may empty a whole level of the network, and with it one size of defect."""
    sizes = [np.where(each.crowd, -1, np.digitize(box_areas(each.boxes), _SIZE_BOUNDS)) for each in samples]
    found = [[own[matched[matched >= 0]] for own, matched in zip(sizes, side, strict=True)] for side in matches]
    for index, name in enumerate(SIZES):
        boxes, *hits = (_resampled([(own == index).sum() for own in frames]) for frames in (sizes, *found))
        if boxes[0]:
            drop = drop_between(*(each[boxes > 0] / boxes[boxes > 0] for each in hits))
            yield Figure(f"recall of {name} defects", int(boxes[0]), drop, limit if boxes[0] >= CLASS_BOXES else None)
        else:
            yield _unmeasured(f"recall of {name} defects")


def _of_false_alarms(boxes: int, matches: list[list[Array]], max_drop: float) -> Figure:
    """They come and go at the threshold, so a rise within the budget plus chance is allowed, up to a class's limit."""
    counts = (_resampled([(matched == FALSE_ALARM).sum() for matched in side]) for side in matches)
    drop = drop_between(*(count / max(boxes, 1) for count in counts))
    limit = max(min(max_drop + drop.high - drop.fall, CLASS_DROP), max_drop)
    return Figure("false alarms for each defect", boxes, drop, limit, is_error=True)


def _unmeasured(name: str) -> Figure:
    return Figure(name, 0, drop_between(np.zeros(1), np.zeros(1)), None)


def _resampled(by_frame: Sequence[int]) -> Array:
    return np.asarray(resamplings(len(by_frame)) @ np.array(by_frame), np.float64)
