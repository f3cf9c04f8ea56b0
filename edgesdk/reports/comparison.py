"""Two models' detections on the same frames, compared with labels or against the first model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk.datasets import LabelledSet, Sample
from edgesdk.detections import Detections
from edgesdk.evaluation import Evaluation, evaluate
from edgesdk.evaluation.agreement import has_counterpart
from edgesdk.evaluation.matching import FALSE_ALARM, IN_CROWD, MATCH_IOU, assign, match_boxes, overlaps_with_labels
from edgesdk.evaluation.scores import Results
from edgesdk.reports.pictures import Picture, picture_of
from edgesdk.system.arrays import Floats

_WORST_FRAMES = 6


class Example(NamedTuple):
    sample: Sample
    picture: Picture | None
    found: dict[str, Detections]
    differences: int
    mistakes: int


@dataclass(frozen=True)
class Comparison:
    labelled: LabelledSet
    has_labels: bool
    """False where the first model's detections stand in for them."""
    results: Mapping[str, Results]
    """By model. The one to be signed off is last."""
    thresholds: Floats
    bit_depth: int | None

    @cached_property
    def working(self) -> dict[str, list[Detections]]:
        return {
            model: [found[found.confidence > self.thresholds[found.class_id]] for found in results.working]
            for model, results in self.results.items()
        }

    @cached_property
    def scores(self) -> dict[str, Evaluation]:
        return {
            model: evaluate(each.every, self.labelled, conf=self.thresholds, working=each.working)
            for model, each in self.results.items()
        }

    def confusion(self) -> NDArray[np.int64]:
        """The last model's: a row for each true class, a column for each found one. The last of each is "none"."""
        none = len(self.labelled.names)
        counts = np.zeros((none + 1, none + 1), np.int64)
        for found, sample in zip(list(self.working.values())[-1], self.labelled.samples, strict=True):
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

    def worst_frames(self) -> list[Example]:
        """Where the models differ most, and then where the last is most wrong."""
        examples = []
        for index, sample in enumerate(self.labelled.samples):
            found = {model: results[index] for model, results in self.working.items()}
            first, last = next(iter(found.values())), list(found.values())[-1]
            differences = int(np.sum(~has_counterpart(first, last)) + np.sum(~has_counterpart(last, first)))
            matched = match_boxes(last, sample, by_class=True)
            mistakes = int(np.sum(~sample.crowd) + np.sum(matched != IN_CROWD) - 2 * np.sum(matched >= 0))
            examples.append(Example(sample, None, found, differences, mistakes))
        examples.sort(key=lambda example: (example.differences, example.mistakes), reverse=True)
        return [example._replace(picture=self._picture(example)) for example in examples[:_WORST_FRAMES]]

    def _picture(self, example: Example) -> Picture:
        results = [None, *example.found.values()][-2:]
        return picture_of(example.sample, self.labelled.names * self.has_labels, results, self.bit_depth)
