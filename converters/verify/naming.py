"""Which class each column of scores finds, as far as labelled frames show it."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgesdk.converters.importers.names import names_option
from edgesdk.datasets import LabelledSet
from edgesdk.datasets.samples import as_one_class, index_of
from edgesdk.detections import Detections
from edgesdk.evaluation.matching import MATCH_IOU, overlaps_with_labels
from edgesdk.system.arrays import Array

# A column is clearly a class's if it finds this many of its boxes, with this F1 score, and so many times better than
# any other column does.
_LEAST_HITS, _LEAST_FIT, _LEAD = 3, 0.2, 2


class Evidence(NamedTuple):
    """A row for each class of the labels, and a column for each column of scores."""

    hits: Array
    """How many labelled boxes of the class have a detection from the column."""
    fits: Array
    """The F1 score if the column were that class. A background finds every box too, among many false ones."""

    def clear_columns(self) -> dict[int, int]:
        """For each class that has one. No two classes have the same."""
        clear = {}
        for class_id, fits in enumerate(self.fits):
            best = int(fits.argmax())
            rival = max(np.delete(fits, best).max(initial=0), np.delete(self.fits[:, best], class_id).max(initial=0))
            if self.hits[class_id, best] >= _LEAST_HITS and fits[best] >= max(_LEAST_FIT, _LEAD * rival):
                clear[class_id] = best
        return clear


def labels_of_classes(labelled: LabelledSet, names: Sequence[str]) -> LabelledSet | None:
    """Only the boxes of these classes, under their ids. None if the set has none, unless there is one class only."""
    ids = [index_of(name, names) if labelled.has_classes else -1 for name in labelled.names]
    samples = []
    for sample in labelled.samples:
        labels = (label._replace(class_id=ids[label.class_id]) for label in sample.labels)
        samples.append(replace(sample, labels=tuple(label for label in labels if label.class_id >= 0)))
    if (known := LabelledSet(list(names), samples)).has_boxes:
        return known
    return as_one_class(labelled, names) if len(names) == 1 else None


def gather_evidence(results: Sequence[Detections], labelled: LabelledSet, columns: int) -> Evidence:
    """The class ids of the results are columns."""
    hits = np.zeros((len(labelled.names), columns))
    boxes, detections = np.zeros((len(hits), 1)), np.zeros(columns)
    for found, sample in zip(results, labelled.samples, strict=True):
        np.add.at(detections, found.class_id, 1)
        covers = overlaps_with_labels(found, sample, boxes_only=True) >= MATCH_IOU
        for label in np.flatnonzero(~sample.crowd):
            boxes[sample.labels[label].class_id] += 1
            hits[sample.labels[label].class_id, np.unique(found.class_id[covers[:, label]])] += 1
    return Evidence(hits, 2 * hits / np.maximum(boxes + detections, 1))


def columns_in_order(evidence: Evidence) -> list[int] | None:
    """The column of each class, where the classes keep their order. None if the labels leave any open."""
    classes, columns = evidence.hits.shape
    known = [(-1, -1), *evidence.clear_columns().items(), (classes, columns)]
    kept: list[int] = []
    for (earlier, its_column), (later, next_column) in itertools.pairwise(known):
        between, room = later - earlier - 1, next_column - its_column - 1
        if room < 0 or between not in (0, room):
            return None
        kept += range(next_column - between, next_column + 1)
    return kept[:-1]


def misnaming(evidence: Evidence, names: Sequence[str], kept: Sequence[int], option: str = "--names") -> str | None:
    """Says so, with the order that fits, if the names clearly belong to other columns than those in `kept`."""
    moved = [class_id for class_id, column in evidence.clear_columns().items() if column != kept[class_id]]
    if not moved:
        return None
    order = fitting_order(evidence, kept)
    own, other = (evidence.hits[range(len(names)), list(columns)].sum() for columns in (kept, order))
    if len(moved) == 1 and other < _LEAD * own:  # a weak model may take one rare class for another
        return None
    name, column = names[moved[0]], order[moved[0]]
    called = f"calls it {names[kept.index(column)]!r}" if column in kept else "drops it as no class"
    return (
        f"The model locates your labelled boxes, but misnames them: where it finds {name!r}, the bundle {called}. "
        f"This order of names fits your labels: {names_option(names, order, evidence.hits.shape[1], option)}"
    )


def fitting_order(evidence: Evidence, kept: Sequence[int]) -> list[int]:
    """The column of each class. Those that the labels leave open keep theirs, or else shift with all the others."""
    clear, columns = evidence.clear_columns(), evidence.hits.shape[1]
    shifts = {(column - kept[class_id]) % columns for class_id, column in clear.items()}
    if len(shifts) == 1 and len(clear) > 1:
        shift = shifts.pop()
        return [(column + shift) % columns for column in kept]
    order = {at: column for at, column in enumerate(kept) if column not in clear.values()} | clear
    for class_id in range(len(kept)):
        if class_id not in order:
            order[class_id] = next(column for column in (*kept, *range(columns)) if column not in order.values())
    return [order[class_id] for class_id in range(len(kept))]
