"""The choice of thresholds, on scores that are drawn from known distributions."""

from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest

from edgesdk import Detections
from edgesdk.bundle.sign_off import Targets
from edgesdk.datasets import Label, LabelledSet, Sample
from edgesdk.evaluation.thresholds import choose_thresholds

BOX, NAMES = (0, 0, 10, 10), ["crack", "pit"]
BAD, GOOD = NormalDist(1.5, 1), NormalDist(-2, 1)
"""Of the log odds of each part's best score."""
CRACKED, CLEAN = Sample(Path("bad.png"), (Label(0, BOX),)), Sample(Path("good.png"))
CRACKED.note_size((20, 20))
CLEAN.note_size((20, 20))


def chosen(bad, good, targets, own=0.25):
    """The scores of the bad and of the good parts give the thresholds of both classes. None is no box."""
    results = [
        Detections(np.float32([BOX]), np.float32([score or 0]), np.array([0]), np.array(NAMES[:1]), (20, 20))[
            : 1 if score else 0
        ]
        for score in (*bad, *good)
    ]
    labelled = LabelledSet(NAMES, [CRACKED] * len(bad) + [CLEAN] * len(good))
    return choose_thresholds(results, labelled, targets, np.float32([own] * 2), np.zeros(2, bool)).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("targets", [Targets(recall=0.9), Targets(0.1), Targets(0.1, 0.2)], ids=Targets.describe)
def test_the_margin_holds_on_new_parts_19_times_in_20(targets):
    """It starts from a threshold that is far too high. One at the measured figure would hold half of the time."""
    random, held = np.random.default_rng(0), 0
    for _ in range(100):
        bad, good = (1 / (1 + np.exp(-random.normal(each.mean, each.stdev, 80))) for each in (BAD, GOOD))
        conf = chosen(bad, good, targets, own=0.9)[0]
        odds = np.log(conf / (1 - conf))
        held += BAD.cdf(odds) <= 0.1 and 1 - GOOD.cdf(odds) <= (targets.max_false_rejects or 1)
    assert held >= 93


@pytest.mark.parametrize("targets", [Targets(recall=0.99), Targets(0.01), Targets(None, 0.1), Targets(0.5, 0.1)])
def test_no_threshold_rises_on_thin_evidence(targets):
    assert max(chosen([0.9] * 3, [0.5] * 40, targets)) <= 0.25


@pytest.mark.parametrize("targets", [Targets(recall=0.9), Targets(0.1), Targets(None, 0.1), Targets(0.1, 0.1)])
def test_with_evidence_it_rises_over_the_false_alarms_but_not_for_a_class_with_no_labels(targets):
    crack, pit = chosen([0.9] * 40, [0.5] * 40, targets)
    assert (0.5 <= crack < 0.8, pit) == (True, 0.25)


def test_it_does_not_rise_where_that_gains_nothing():
    assert chosen([0.9] * 40, [0.1] * 40, Targets(recall=0.9)) == [0.25, 0.25]


def test_a_margin_that_is_out_of_reach_is_not_chased():
    assert chosen([0.9] * 8 + [0.01] * 3 + [None] * 2, [0.1] * 10 + [0.002] * 30, Targets(recall=0.6))[0] == 0.25


def test_a_margin_is_not_bought_by_rejecting_most_good_parts():
    assert chosen([0.9] * 9 + [0.01], [0.1] * 40, Targets(0.2))[0] >= 0.1
