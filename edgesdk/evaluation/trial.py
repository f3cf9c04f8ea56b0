"""A detector's run over a labelled set, and all that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from edgesdk.bundle.sign_off import Targets
from edgesdk.datasets import LabelledSet
from edgesdk.detector import Detector
from edgesdk.errors import DatasetError
from edgesdk.evaluation.acceptance import Acceptance, accept
from edgesdk.evaluation.counting import Refused, over_thresholds, scorable
from edgesdk.evaluation.parts import Parts, auroc, judge_parts
from edgesdk.evaluation.scores import Evaluation, Results, evaluate, inspect_images


@dataclass(frozen=True)
class Trial:
    labelled: LabelledSet
    """With the labels that count."""
    results: Results
    parts: Parts
    scores: Evaluation | None
    """None for a set with no boxes."""
    targets: Targets
    acceptance: Acceptance | None
    """None with no target."""

    @property
    def auroc(self) -> float | None:
        return auroc(self.results.every, self.labelled.samples)

    def describe_parts(self) -> str:
        return self.parts.score.describe() + ("" if self.auroc is None else f"; AUROC {self.auroc:.3f}")

    @property
    def escaped(self) -> list[Path]:
        return [sample.image for sample in compress(self.labelled.samples, self.parts.escaped)]

    @property
    def falsely_rejected(self) -> list[Path]:
        return [sample.image for sample in compress(self.labelled.samples, self.parts.falsely_rejected)]

    @property
    def refused(self) -> list[Path]:
        is_refused = (isinstance(found, Refused) for found in self.results.working)
        return [sample.image for sample in compress(self.labelled.samples, is_refused)]


def run_trial(
    detector: Detector, labelled: LabelledSet, targets: Targets, on_image: Callable[[], None] = lambda: None
) -> Trial:
    if not targets and not any(sample.is_bad for sample in labelled.samples):
        raise DatasetError(
            "The set has no boxes to score against, and no bad parts. Check that its label files are in place. To "
            "judge good parts alone, give --max-false-rejects."
        )
    labelled = scorable(labelled, detector)
    results = inspect_images(detector, labelled.samples, on_image, count_refusals=True)
    working = over_thresholds(results.working, detector.thresholds)
    scores = (
        evaluate(results.every, labelled, conf=detector.thresholds, working=working) if labelled.has_boxes else None
    )
    acceptance = accept(targets, working, labelled, detector) if targets else None
    return Trial(labelled, results, judge_parts(working, labelled.samples), scores, targets, acceptance)
