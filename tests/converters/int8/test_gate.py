"""The gate's arithmetic, on detections made by hand."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesdk import DatasetError, Detections
from edgesdk.bundle.sign_off import Targets
from edgesdk.converters.int8.gate import check_enough_boxes, judge, lost_targets
from edgesdk.datasets import Label, LabelledSet, Sample
from edgesdk.evaluation import evaluate
from edgesdk.evaluation.curves import Scored, pseudo_labels, rank_by_class

NAMES = ["pit", "crack"]
BOXES = np.array([[20 * column, 0, 20 * column + 10, 10] for column in range(10)], np.float32)


def sized(sample):
    vars(sample)["size"] = (200, 10)  # spares each frame a file
    return sample


def labelled_set(classes):
    """Ten boxes in each frame."""
    samples = [Sample(Path("frame.png"), tuple(map(Label, row.tolist(), map(tuple, BOXES)))) for row in classes]
    return LabelledSet(NAMES, [sized(sample) for sample in samples])


def results(classes, scores):
    return [
        Detections(BOXES, np.float32(s), c, np.array(NAMES)[c], (200, 10)) for c, s in zip(classes, scores, strict=True)
    ]


def verdict(classes, before, after, labelled=None):
    labelled = labelled or labelled_set(classes)
    sides = [results(classes, scores) for scores in (before, after)]
    return judge(*(Scored(side, side, labelled, 0.25) for side in sides), 0.01, None)


PITS = np.zeros((300, 10), np.int64)
SCORES = np.random.default_rng(0).uniform(0.3, 0.9, PITS.shape)


def test_equal_results_pass_with_no_uncertainty():
    gate = verdict(PITS, SCORES, SCORES)
    assert (gate.failures, gate.boxes, gate.recall.low, gate.map50.high) == ([], 3000, 0, 0)


def test_scores_squeezed_under_the_threshold_fail_while_map_looks_fine():
    gate = verdict(PITS, SCORES, SCORES * 0.75)
    assert gate.map50.after == gate.map50.before == 1
    (failure,) = gate.failures
    assert "recall at the working threshold" in failure
    lost = np.mean(SCORES * 0.75 <= 0.25)
    assert gate.recall.fall == pytest.approx(lost)
    binomial_interval = 2 * 1.96 * np.sqrt(lost * (1 - lost) / 3000)
    assert gate.recall.high - gate.recall.low == pytest.approx(binomial_interval, rel=0.25)


@pytest.mark.parametrize(("cracks", "fails"), [(25, True), (10, False)])
def test_a_rare_class_may_not_collapse_if_it_has_enough_boxes(cracks, fails):
    classes = PITS.copy()
    classes[:cracks, 0] = 1
    gate = verdict(classes, SCORES, np.where(classes, 0.1, SCORES))
    assert gate.recall.fall < 0.01
    assert gate.failures == ["recall of crack drops from 1.000 to 0.000, by more than 0.1"] * fails


def test_without_labels_boxes_near_the_threshold_count_neither_way():
    before = SCORES.copy()
    before[:, 0] = 0.27
    stand_in = pseudo_labels([Path("frame.png")] * 300, results(PITS, before), NAMES, 0.25, 0.05)
    stand_in = LabelledSet(NAMES, [sized(sample) for sample in stand_in.samples])
    assert not verdict(PITS, before, np.where(before < 0.3, 0.22, before), stand_in).failures
    assert verdict(PITS, before, np.where(before < 0.33, 0.22, before), stand_in).failures


def test_rejecting_good_parts_fails_though_recall_and_map_hold():
    labelled = labelled_set(PITS)
    labelled.samples[:40] = [sized(Sample(Path("good.png")))] * 40
    is_good = np.arange(300)[:, None] < 40
    gate = verdict(PITS, np.where(is_good, 0.2, SCORES), np.where(is_good, 0.26, SCORES), labelled)
    assert gate.failures == ["false rejects rise from 0 to 40 of 40 good parts"]


def test_a_target_that_float_meets_must_not_be_lost_within_the_budget():
    worse = np.where(np.arange(300)[:, None] < 2, 0.1, SCORES)
    before, after = (Scored(*[results(PITS, scores)] * 2, labelled_set(PITS), 0.25) for scores in (SCORES, worse))
    assert not judge(before, after, 0.01, None).failures
    (failure,) = lost_targets(before, after, Targets(max_escapes=0.005))
    assert "2 of 300 bad parts" in failure
    assert not lost_targets(before, after, Targets(max_escapes=0.01))


def test_too_few_boxes_says_how_many_are_needed():
    check_enough_boxes(labelled_set(PITS[:20]), 0.01)
    with pytest.raises(DatasetError, match=r"hold 190.*at least 200"):
        check_enough_boxes(labelled_set(PITS[:19]), 0.01)


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(0.05, 1))
def test_rankings_agree_with_coco_and_thresholds_reach_their_recall(seed, wanted):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 2, (6, 10))
    labelled = labelled_set(truth)
    found = results(np.where(random.random(truth.shape) < 0.7, truth, 1 - truth), random.uniform(0.01, 1, truth.shape))
    for class_id, ranking in enumerate(rank_by_class(found, labelled)):
        reachable = evaluate(found, labelled, conf=0).classes[class_id]
        assert ranking.average_precision() == pytest.approx(reachable.map50)
        suggestion = ranking.threshold_for(wanted)
        assert (suggestion is None) == (reachable.recall < wanted - 1e-9)
        if suggestion is not None:
            at, above = (evaluate(found, labelled, conf=suggestion + step).classes[class_id] for step in (0, 0.002))
            assert above.recall < wanted <= at.recall + 1e-9
