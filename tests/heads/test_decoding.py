"""The C decoding, against a slow and literal statement of it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk.errors import InferenceError
from edgesdk.heads.anchor_based import AnchorBased
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.grid import Level
from edgesdk.heads.rules import Rules
from edgesdk.runtimes.base import check_finite

seeds = st.integers(0, 2**32 - 1)
grids = st.tuples(st.integers(1, 9), st.integers(1, 9))


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def passing(box, scores, thresholds, multi_label):
    rows = [[*box, scores[label], label] for label in range(len(scores)) if scores[label] > thresholds[label]]
    return rows if multi_label else sorted(rows, key=lambda row: -row[4])[:1]


def assert_rows(actual, expected):
    np.testing.assert_allclose(actual, np.reshape(expected, (-1, 6)), rtol=1e-4, atol=1e-3)


@given(seeds, grids, st.integers(1, 5), st.sampled_from([1, 16]), st.booleans())
def test_anchor_free_decoding(simd, seed, grid, classes, bins, multi_label):
    random = np.random.default_rng(seed)
    scores, boxes = (random.normal(0, 3, (1, count, *grid)).astype(np.float32) for count in (classes, 4 * bins))
    thresholds = random.random(classes, np.float32)
    expected = []
    for row, column in np.ndindex(grid):
        sides = boxes[0, :, row, column].reshape(4, bins)
        sides = sides[:, 0] if bins == 1 else np.exp(sides) @ np.arange(bins) / np.exp(sides).sum(axis=1)
        box = 8 * (np.array([column, row] * 2) + 0.5 + sides * [-1, -1, 1, 1])
        expected += passing(box, sigmoid(scores[0, :, row, column]), thresholds, multi_label)
    head = AnchorFree(classes, (Level(8, "s", "b"),), bins)
    assert_rows(head.decode({"s": scores, "b": boxes}, Rules(multi_label=multi_label), thresholds), expected)


@given(seeds, grids, st.integers(1, 5), st.integers(1, 4), st.booleans())
def test_anchor_based_decoding(simd, seed, grid, classes, count, objectness_only):
    random = np.random.default_rng(seed)
    raw = random.normal(0, 2, (count, 5 + classes, *grid)).astype(np.float32)
    anchors, thresholds = random.uniform(4, 90, (count, 2)), random.random(classes, np.float32) / 2
    expected = []
    for anchor, row, column in np.ndindex(count, *grid):
        values = sigmoid(raw[anchor, :, row, column])
        centre, size = (2 * values[:2] - 0.5 + [column, row]) * 16, (2 * values[2:4]) ** 2 * anchors[anchor]
        scores = values[4] * (1 + 1e-6 * values[5:].astype(float) if objectness_only else values[5:])
        expected += passing([*(centre - size / 2), *(centre + size / 2)], scores, thresholds, False)
    head = AnchorBased(classes, (Level(16, "m", "m", tuple(map(tuple, anchors))),))
    rules = Rules(objectness_only=objectness_only)
    assert_rows(head.decode({"m": raw.reshape(1, -1, *grid)}, rules, thresholds), expected)


@pytest.mark.parametrize(("conf", "count"), [(0, 3), (0.5, 1), (0.99999, 1), (1, 0)])
def test_a_score_must_exceed_the_threshold(conf, count):
    outputs = {"s": np.array([[[[-30, 0, 30]]]], np.float32), "b": np.ones((1, 4, 1, 3), np.float32)}
    head = AnchorFree(1, (Level(8, "s", "b"),))
    assert len(head.decode(outputs, Rules(), np.array([conf], np.float32))) == count


@given(st.integers(1, 70), st.data(), st.sampled_from([np.nan, np.inf, -np.inf]))
def test_one_bad_value_anywhere_is_found(simd, size, data, value):
    values = np.full(size, np.finfo(np.float32).max)
    check_finite({"scores": values})
    values[data.draw(st.integers(0, size - 1))] = value
    with pytest.raises(InferenceError, match="'scores'"):
        check_finite({"scores": values})


def test_a_class_under_its_own_threshold_does_not_hide_one_that_passes():
    outputs = {"s": np.array([2, 1, 0], np.float32).reshape(1, 3, 1, 1), "b": np.ones((1, 4, 1, 1), np.float32)}
    found = AnchorFree(3, (Level(8, "s", "b"),)).decode(outputs, Rules(), np.array([0.95, 0.2, 0.1], np.float32))
    assert found[:, 5].tolist() == [1]
