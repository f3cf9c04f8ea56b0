"""Which of a model's columns of scores are its classes: stated, recorded or shown by labels, and never guessed."""

import logging
from collections.abc import Sequence

import numpy as np

from edgesdk.bundle.findings import some_of
from edgesdk.bundle.manifest import Manifest
from edgesdk.converters.importers.names import SPARE, names_option
from edgesdk.converters.verify.naming import Evidence, columns_in_order, fitting_order, labels_of_classes, misnaming
from edgesdk.converters.verify.source_trial import SourceTrial
from edgesdk.datasets import LabelledSet
from edgesdk.errors import FrameError, OptionError

logger = logging.getLogger(__name__)

_COCO_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))
# No class is the likeliest one of nearly every box.
_BACKGROUND_SHARE = 0.9
_HOW = f"Give one name for each column, in order, and {SPARE} for a column that is no class"
_RAW_IDS = "RT-DETR, D-FINE and DEIM use the category ids of the training set as columns, so with ids from 1 the first"
_HINTS = {
    "rt-detr": f"{_RAW_IDS} is no class. ",
    "rf-detr": "RF-DETR has a spare column. It is the first if release 1.4.1 or earlier trained it on a Roboflow set, "
    "and the last in later releases. ",
}


def stated_columns(
    names: Sequence[str] | None, manifest: Manifest, recorded: Sequence[int] | None, is_softmax: bool
) -> list[int] | None:
    """The column of each name, or None where that is open. The manifest's head still has every column.

    `recorded` are the columns that the model says are classes. In a softmax layout the last is the background.
    """
    columns = manifest.head.num_classes
    if names is None:
        raise OptionError(
            f"This model records no class names, and has {columns} columns of scores. "
            f"{_HINTS.get(manifest.family, '')}{_HOW}, as --names (names=)."
        )
    if len(names) == columns:
        return list(range(columns))
    if len(names) > columns:
        raise OptionError(
            f"The model scores {columns} classes, but has {len(names)} names: {', '.join(names)}. "
            "Pass one for each, in training order, as --names (names=)."
        )
    if recorded and len(recorded) == len(names):
        return list(recorded)
    before_background = columns - 1 if is_softmax else columns
    if len(names) == before_background:
        return list(range(before_background))
    is_coco = len(names) == len(_COCO_IDS) and (names[0] == "person" or manifest.family == "rf-detr")
    return list(_COCO_IDS) if is_coco and before_background == _COCO_IDS[-1] + 1 else None


def columns_by_labels(names: Sequence[str], trial: SourceTrial, labelled: LabelledSet | None) -> list[int]:
    """For fewer names than columns. Raises unless the labels show the column of each."""
    columns, advice = trial.manifest.head.num_classes, "Or pass a labelled set as --data, which can show it."
    if SPARE not in names and (evidence := _evidence(names, trial, labelled)):
        if kept := columns_in_order(evidence):
            return kept
        advice = "Your labels do not show it. Check the input that the model was trained on, too."
        if len(evidence.clear_columns()) == len(names):
            order = fitting_order(evidence, range(len(names)))
            advice = f"On your labels, the classes have another order: {names_option(names, order, columns)}"
    first, last = (names_option(names, range(at, at + len(names)), columns) for at in (1, 0))
    raise OptionError(
        f"The model has {columns} columns of scores, and these names are too few: {some_of(names)}. It does not record "
        f"which column is which. {_HINTS.get(trial.manifest.family, '')}{_HOW}, such as\n  {first}\n  {last}\n{advice}"
    )


def misplaced_names(
    names: Sequence[str], kept: Sequence[int], trial: SourceTrial, labelled: LabelledSet | None
) -> str | None:
    """Only the source can show that a class is in a column that the bundle leaves out."""
    evidence = _evidence(names, trial, labelled)
    return misnaming(evidence, names, kept) if evidence else None


def _evidence(names: Sequence[str], trial: SourceTrial, labelled: LabelledSet | None) -> Evidence | None:
    if not (known := labelled and labels_of_classes(labelled, names)):
        return None
    logger.info("Finding the column of each class on labelled frames.")
    try:
        return trial.evidence(known)
    except FrameError:  # frames that only tiles or a region can take
        return None


def check_no_background(names: Sequence[str], kept: Sequence[int], trial: SourceTrial) -> None:
    """A softmax gives its background away. As a class it would reject every part."""
    scores = trial.probe_scores()
    if scores is None or scores.shape[1] < 2 or not np.allclose(scores.sum(axis=1), 1, atol=1e-3):
        return
    shares = (scores > 0.5).mean(axis=0)
    background, columns = int(shares.argmax()), scores.shape[1]
    if shares[background] <= _BACKGROUND_SHARE or background not in kept:
        return
    others = [column for column in range(columns) if column != background]
    real = names if len(names) < columns else [names[column] for column in others]
    example = f": {names_option(real, others, columns)}" if len(real) == len(others) else "."
    raise OptionError(
        f"Column {background} of the scores would be the class {names[kept.index(background)]!r}, but it is the "
        f"background: it takes {shares[background]:.0%} of all boxes on a generated frame. {_HOW}{example}"
    )
