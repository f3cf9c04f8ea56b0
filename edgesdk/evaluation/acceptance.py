"""Whether a bundle is good enough. Every command and every page asks `accept`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from edgesdk.bundle.manifest import Manifest
from edgesdk.bundle.sign_off import Recall, Targets
from edgesdk.datasets import LabelledSet
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import OptionError
from edgesdk.evaluation.bounds import more_trials, proves, upper_bound
from edgesdk.evaluation.counting import ANY_CLASS
from edgesdk.evaluation.curves import rank_by_class
from edgesdk.evaluation.fingerprints import find_new_frames
from edgesdk.evaluation.parts import Parts, judge_parts
from edgesdk.options import Share, checked
from edgesdk.system.arrays import Array

logger = logging.getLogger(__name__)

Outcome = Literal["passed", "failed", "not proven"]
STATUSES = {"failed": 1, "not proven": 3}
"""With which a command ends. 2 is for a mistake in its arguments."""
Figure = Literal["escapes", "false rejects", "recall"]
_COUNTED = {"escapes": "bad parts", "false rejects": "good parts", "recall": "labelled defects"}


class Check(Struct, frozen=True, kw_only=True):
    """One target. For recall, the errors are the missed defects, and the target and the bound are lower limits."""

    figure: Figure
    class_name: str | None
    target: float
    errors: int
    total: int
    new_errors: int
    new_total: int
    """Both on the frames that can prove something. The bound comes from these."""
    bound: float
    outcome: Outcome
    more: int | None
    """How many more parts or defects, all judged rightly, would prove the target. None if no number would."""

    @property
    def title(self) -> str:
        return f"Recall of {self.class_name}" if self.class_name else self.figure.capitalize()

    @property
    def measured(self) -> str:
        return self._counted(self.errors, self.total)

    @property
    def measured_on_new(self) -> str:
        return self._counted(self.new_errors, self.new_total)

    @property
    def wanted(self) -> str:
        return f"{'at least' if self.figure == 'recall' else 'at most'} {100 * self.target:g}%"

    def describe(self) -> str:
        text = f"{self.title}: {self.measured}, and the target is {self.wanted}."
        if self.outcome == "failed":
            return text
        if self.new_total:
            where = f" on the {self.new_total} new ones" if self.new_total < self.total else ""
            text += f" The 95% bound{where} is {self.bound:.1%}."
        if self.outcome == "passed":
            return text
        if self.more is None:
            return f"{text} No number of {_COUNTED[self.figure]} can prove that."
        count = f"{self.more} more" if self.new_total else f"{self.more} new"
        return f"{text} A proof takes {count} {_COUNTED[self.figure]} if none is judged wrongly."

    def _counted(self, errors: int, total: int) -> str:
        if not total:
            return f"no {_COUNTED[self.figure]}"
        count = total - errors if self.figure == "recall" else errors
        return f"{count} of {total} {_COUNTED[self.figure]} ({count / total:.1%})"


class Acceptance(Struct, frozen=True):
    outcome: Outcome
    checks: list[Check]
    doubts: list[str]
    """What stands in the way of a pass, apart from the checks."""
    frames: int
    new_frames: int

    @property
    def failures(self) -> list[str]:
        return [check.describe() for check in self.checks if check.outcome == "failed"]

    def describe(self) -> list[str]:
        """The worst news comes first."""
        lines = self.failures + self.doubts
        if used := self.frames - self.new_frames:
            lines.append(
                f"{used} of the {self.frames} frames prove nothing: they chose the thresholds, tuned INT8 or pruning, "
                "or repeat another frame."
            )
        for outcome in ("not proven", "passed"):
            lines += [check.describe() for check in self.checks if check.outcome == outcome]
        return lines


def checked_targets(
    max_escapes: float | None = None,
    max_false_rejects: float | None = None,
    recall: float | Mapping[str, float] | None = None,
) -> Targets:
    shares = {"max_escapes": max_escapes, "max_false_rejects": max_false_rejects}
    for name, share in shares.items():
        shares[name] = checked(name, share, Share | None)
        if share == 1:
            logger.warning("%s=1 allows 100%% of the parts. For 1%%, give 0.01.", name)
    if isinstance(recall, Mapping):
        recall = {name: checked(f"recall[{name!r}]", share, Recall) for name, share in recall.items()}
    else:
        recall = checked("recall", recall, Recall | None)
    return Targets(shares["max_escapes"], shares["max_false_rejects"], recall)


def targets_in_force(manifest: Manifest, given: Targets) -> Targets:
    """The given targets, and the bundle's where none is given."""
    stored, names, recall = manifest.targets, manifest.final_names, given.recall
    if isinstance(recall, dict):
        if unknown := [name for name in recall if name not in names]:
            raise OptionError(f"recall names the class {unknown[0]!r}, but the classes are {', '.join(names)}.")
        recall = {name: share for name in names if (share := recall.get(name) or stored.recall_of(name))}
    return Targets(
        stored.max_escapes if given.max_escapes is None else given.max_escapes,
        stored.max_false_rejects if given.max_false_rejects is None else given.max_false_rejects,
        recall or stored.recall,
    )


def accept(
    targets: Targets, results: Sequence[Detections], labelled: LabelledSet, detector: Detector | None
) -> Acceptance:
    """Judge a bundle's results at its working thresholds, on a set from `scorable`.

    A figure fails if it is beyond its target on all frames, or on the new ones. It passes if its bound on the new ones
    is within the target. `detector` tells which are new; pass None for frames that are tuning the bundle right now.
    """
    assert targets, "without a target there is nothing to pass"
    files = [sample.image for sample in labelled.samples]
    if detector is None:
        is_new = np.zeros(len(files), np.bool_)
    else:
        is_new = find_new_frames(files, detector.bundle.manifest.sign_off, detector.settings.bit_depth)
    parts, checks = judge_parts(results, labelled.samples), []
    if targets.max_escapes is not None:
        checks.append(_check("escapes", None, targets.max_escapes, parts.escaped, parts.is_bad, is_new))
    if targets.max_false_rejects is not None:
        errors = parts.falsely_rejected
        checks.append(_check("false rejects", None, targets.max_false_rejects, errors, ~parts.is_bad, is_new))
    checks += _recall_checks(targets, results, labelled, is_new)
    doubts, outcomes = list(_doubts(targets, parts)), {check.outcome for check in checks}
    outcome: Outcome = "not proven" if doubts or outcomes != {"passed"} else "passed"
    return Acceptance("failed" if "failed" in outcomes else outcome, checks, doubts, len(files), int(is_new.sum()))


def _recall_checks(
    targets: Targets, results: Sequence[Detections], labelled: LabelledSet, is_new: NDArray[np.bool_]
) -> Iterator[Check]:
    if isinstance(targets.recall, dict) and labelled.names == [ANY_CLASS]:
        nothing = np.zeros(len(results), np.int64)
        yield from (_check("recall", name, share, nothing, nothing, is_new) for name, share in targets.recall.items())
    elif targets.recall:
        for name, ranking in zip(labelled.names, rank_by_class(results, labelled), strict=True):
            if target := targets.recall_of(name):
                missed = ranking.boxes_by_frame - np.bincount(ranking.frames[ranking.hits], minlength=len(results))
                yield _check("recall", name, target, missed, ranking.boxes_by_frame, is_new)


def _check(
    figure: Figure, name: str | None, target: float, wrong: Array, counted: Array, is_new: NDArray[np.bool_]
) -> Check:
    """`wrong` and `counted` have a number for each frame."""
    limit = 1 - target if figure == "recall" else target
    errors, total = int(wrong.sum()), int(counted.sum())
    new_errors, new_total = int(wrong[is_new].sum()), int(counted[is_new].sum())
    outcome: Outcome = "passed" if proves(new_errors, new_total, limit) else "not proven"
    if errors > limit * total + 1e-9 or new_errors > limit * new_total + 1e-9:
        outcome = "failed"
    bound = upper_bound(new_errors, new_total)
    return Check(
        figure=figure,
        class_name=name,
        target=target,
        errors=errors,
        total=total,
        new_errors=new_errors,
        new_total=new_total,
        bound=1 - bound if figure == "recall" else bound,
        outcome=outcome,
        more=more_trials(new_errors, new_total, limit),
    )


def _doubts(targets: Targets, parts: Parts) -> Iterator[str]:
    """A station that rejects every part meets any target for escapes, and one that rejects none meets the other."""
    score = parts.score
    if targets.max_false_rejects is None:
        if not score.good:
            yield "The set has no good parts, so a station that rejects everything would look as good. Add some."
        elif score.good_rejected > score.good / 2:
            yield f"It rejects {score.good_rejected} of {score.good} good parts. Set a target: --max-false-rejects."
    if targets.max_escapes is None and not targets.recall and score.bad_let_through > score.bad / 2:
        yield f"It lets {score.bad_let_through} of {score.bad} bad parts through. Set a target: --max-escapes."
