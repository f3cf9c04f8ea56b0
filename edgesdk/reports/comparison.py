"""Two models' detections on the same frames, compared with labels or against the first model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk.datasets import LabelledSet
from edgesdk.detections import Detections
from edgesdk.evaluation import Evaluation, evaluate
from edgesdk.evaluation.agreement import has_counterpart
from edgesdk.evaluation.counting import Refused, boxes_that_count, over_thresholds
from edgesdk.evaluation.matching import FALSE_ALARM, IN_CROWD, MATCH_IOU, assign, match_boxes, overlaps_with_labels
from edgesdk.evaluation.parts import Parts, judge_parts
from edgesdk.evaluation.scores import Results
from edgesdk.reports.pictures import Picture, marks_against_labels, marks_of, picture_of
from edgesdk.system.arrays import Floats

_SHOWN_PARTS, _WORST_FRAMES, _MOST_DIFFERENT = 12, 6, 3


class Example(NamedTuple):
    name: str
    picture: Picture
    caption: str


class Gallery(NamedTuple):
    examples: list[Example]
    others: list[str]
    """The names of the frames that have no picture."""


@dataclass(frozen=True)
class Comparison:
    labelled: LabelledSet
    has_labels: bool
    """False where the first model's detections stand in for them."""
    results: Mapping[str, Results]
    """By model. The one to be signed off is last."""
    thresholds: Floats
    bit_depth: int | None

    @property
    def last(self) -> Results:
        return list(self.results.values())[-1]

    @cached_property
    def working(self) -> list[Detections]:
        """The last model's."""
        return over_thresholds(self.last.working, self.thresholds)

    @cached_property
    def parts(self) -> Parts:
        return judge_parts(self.working, self.labelled.samples)

    @cached_property
    def scores(self) -> dict[str, Evaluation]:
        return {
            model: evaluate(each.every, self.labelled, conf=self.thresholds, working=each.working)
            for model, each in self.results.items()
        }

    def threshold_of(self, class_id: int) -> float:
        return float(self.thresholds[class_id] if self.labelled.has_classes else self.thresholds.min())

    def confusion(self) -> NDArray[np.int64]:
        """The last model's: a row for each true class, a column for each found one. The last of each is "none"."""
        none = len(self.labelled.names)
        counts = np.zeros((none + 1, none + 1), np.int64)
        for found, sample in zip(self._boxes, self.labelled.samples, strict=True):
            # By class first, as for recall. Otherwise a better box of another class would take a label from it.
            matched = match_boxes(found, sample, by_class=True)
            spare, overlap = matched == FALSE_ALARM, overlaps_with_labels(found, sample).copy()
            overlap[:, matched[matched >= 0]] = overlap[:, sample.crowd] = 0
            matched[spare] = assign(
                overlap[spare], found.confidence[spare], np.array([MATCH_IOU]), sample.crowd[None], sample.crowd
            )[0]
            counted = matched != IN_CROWD
            np.add.at(counts, (np.append(sample.class_ids, none)[matched[counted]], found.class_id[counted]), 1)
            missed = ~sample.crowd
            missed[matched[matched >= 0]] = False
            np.add.at(counts[:, none], sample.class_ids[missed], 1)
        return counts

    def escapes(self) -> Gallery:
        return self._gallery(np.flatnonzero(self.parts.escaped).tolist())

    def false_rejects(self) -> Gallery:
        return self._gallery(np.flatnonzero(self.parts.falsely_rejected).tolist())

    def worst_frames(self) -> list[Example]:
        """Those with the most missed boxes, and then the most false ones, of the parts that were judged rightly."""
        missed, false = np.array([self._mistakes(index) for index in range(len(self.working))]).T
        mistakes = missed * (false.max() + 1) + false
        if self.has_labels:
            mistakes[self.parts.is_wrong] = 0
        return [self._example(index) for index in _largest(mistakes, _WORST_FRAMES)]

    def most_different(self) -> list[Example]:
        """Where the last model differs most from the first."""
        pairs = zip(
            over_thresholds(next(iter(self.results.values())).working, self.thresholds), self.working, strict=True
        )
        changes = [(old, ~has_counterpart(old, new), ~has_counterpart(new, old)) for old, new in pairs]
        examples = []
        for index in _largest(np.array([lost.sum() + added.sum() for _, lost, added in changes]), _MOST_DIFFERENT):
            (old, is_lost, is_added), new, sample = changes[index], self.working[index], self.labelled.samples[index]
            marks = [
                *marks_of(old[is_lost], "lost"),
                *marks_of(new[is_added], "added"),
                *marks_of(new[~is_added], "kept"),
            ]
            caption = f"{is_lost.sum()} lost, {is_added.sum()} added"
            examples.append(Example(self._name(index), picture_of(sample, marks, self.bit_depth), caption))
        return examples

    @cached_property
    def _boxes(self) -> list[Detections]:
        return boxes_that_count(self.working, self.labelled)

    def _mistakes(self, index: int) -> tuple[int, int]:
        """The missed boxes and the false ones."""
        sample = self.labelled.samples[index]
        matched = match_boxes(self._boxes[index], sample, by_class=True)
        return int(np.sum(~sample.crowd)) - int(np.sum(matched >= 0)), int(np.sum(matched == FALSE_ALARM))

    def _gallery(self, indices: Sequence[int]) -> Gallery:
        examples = [self._example(index) for index in indices[:_SHOWN_PARTS]]
        return Gallery(examples, [self._name(index) for index in indices[_SHOWN_PARTS:]])

    def _example(self, index: int) -> Example:
        sample, caption = self.labelled.samples[index], "{} missed, {} false".format(*self._mistakes(index))
        if isinstance(self.working[index], Refused):
            caption = "The bundle refused this frame, which counts as an error."
        elif sample.is_bad and not sample.labels:
            caption = "It is marked as bad, with no box."
        marks = marks_against_labels(self._boxes[index], sample, self.labelled.names)
        return Example(self._name(index), picture_of(sample, marks, self.bit_depth, self.working[index].heat), caption)

    def _name(self, index: int) -> str:
        image = self.labelled.samples[index].image
        return f"{image.parent.name}/{image.name}" if self._has_folders else image.name

    @cached_property
    def _has_folders(self) -> bool:
        return len({sample.image.parent for sample in self.labelled.samples}) > 1


def _largest(counts: NDArray[np.int64], most: int) -> list[int]:
    return [index for index in np.argsort(-counts, kind="stable")[:most].tolist() if counts[index]]
