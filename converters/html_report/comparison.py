"""Two models' detections on the same frames, held against labels or against the first model."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edgesdk.datasets import LabelledSet, Sample
from edgesdk.detections import Detections
from edgesdk.evaluation import Evaluation, evaluate
from edgesdk.evaluation.agreement import has_counterpart
from edgesdk.evaluation.matching import IN_CROWD, match_boxes
from edgesdk.evaluation.scores import Results
from edgesdk.images.frame import as_frame
from edgesdk.system.arrays import Floats

_WORST_FRAMES = 6
_PICTURE_SIDE = 900


class Example(NamedTuple):
    sample: Sample
    jpeg: str
    """In base 64."""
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
            matched = match_boxes(found, sample, by_class=False)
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
            examples.append(Example(sample, "", found, differences, mistakes))
        examples.sort(key=lambda example: (example.differences, example.mistakes), reverse=True)
        return [example._replace(jpeg=self._picture(example.sample.image)) for example in examples[:_WORST_FRAMES]]

    def _picture(self, file: Path) -> str:
        picture = as_frame(file, bit_depth=self.bit_depth).to_bgr()
        scale = min(_PICTURE_SIDE / max(picture.shape), 1)
        size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
        jpeg = cv2.imencode(".jpg", cv2.resize(picture, size, interpolation=cv2.INTER_AREA))[1]
        return base64.b64encode(jpeg.tobytes()).decode()
