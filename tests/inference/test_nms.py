"""The C NMS, against a slow and literal statement of it."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk.heads.rules import NmsKind, Rules
from edgesdk.inference.nms import suppress
from edgesdk.shapes.boxes import oriented, pairwise_probiou

seeds = st.integers(0, 2**32 - 1)


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def literal_nms(rows, rules):
    def overlap(a, b):
        return iou(a, b) if rules.agnostic or a[5] == b[5] else 0

    waiting, kept = rows.tolist(), []
    if rules.nms == "fast":
        waiting.sort(key=lambda box: -box[4])
        return [
            box for at, box in enumerate(waiting) if all(overlap(box, other) <= rules.iou for other in waiting[:at])
        ]
    while waiting:
        best = waiting.pop(int(np.argmax([box[4] for box in waiting])))
        for box in waiting:
            if rules.nms in ("greedy", "merge") and overlap(best, box) > rules.iou:
                box[4] = 0
            elif rules.nms == "soft-linear" and overlap(best, box) >= rules.iou:
                box[4] *= 1 - overlap(best, box)
            elif rules.nms == "soft-gaussian":
                box[4] *= np.exp(-(overlap(best, box) ** 2) / 0.5)
        waiting = [box for box in waiting if box[4] > rules.conf]
        if rules.nms == "merge":
            group = rows[[overlap(best, box) > rules.iou for box in rows]]
            best[:4] = np.average(group[:, :4], axis=0, weights=group[:, 4])
        kept.append(best)
    return kept


def crowd(random, count, extent=60):
    corners, sizes = random.uniform(0, extent, (count, 2)), random.uniform(5, 40, (count, 2))
    columns = [corners, corners + sizes, random.uniform(0.26, 1, count), random.integers(0, 2, count)]
    return np.column_stack(columns).astype(np.float32)


@pytest.mark.parametrize("kind", get_args(NmsKind))
@given(seeds, st.integers(0, 40), st.floats(0.05, 0.9), st.booleans(), st.integers(1, 40))
def test_nms(kind, seed, count, threshold, agnostic, max_det):
    rows = crowd(np.random.default_rng(seed), count)
    rules = Rules(iou=threshold, nms=kind, agnostic=agnostic, max_det=max_det)
    expected = literal_nms(rows, rules)
    kept, indices, truncated = suppress(rows, rules, np.full(2, rules.conf, np.float32))
    np.testing.assert_allclose(kept, np.reshape(expected[:max_det], (-1, 6)), rtol=1e-4, atol=1e-3)
    unchanged = [4, 5] if kind == "merge" else [0, 1, 2, 3, 5]
    np.testing.assert_array_equal(rows[indices][:, unchanged], kept[:, unchanged])
    assert truncated == (len(expected) > max_det)


def literal_probiou(one, other):
    def covariance(box):
        turn = np.array([[np.cos(box[4]), -np.sin(box[4])], [np.sin(box[4]), np.cos(box[4])]], float)
        return turn @ np.diag(box[2:4].astype(float) ** 2 / 12) @ turn.T

    first, second, apart = covariance(one), covariance(other), one[:2] - other[:2]
    mean, det = (first + second) / 2, np.linalg.det
    distance = apart @ np.linalg.inv(mean) @ apart / 8 + np.log(det(mean) / np.sqrt(det(first) * det(second))) / 2
    return 1 - np.sqrt(max(1 - np.exp(-distance), 0))


@given(seeds, st.integers(1, 15), st.floats(0.05, 0.9))
def test_oriented_boxes_compete_by_probiou(seed, count, threshold):
    random = np.random.default_rng(seed)
    rows, angles = crowd(random, count, 20), random.uniform(-4, 4, count).astype(np.float32)
    boxes = oriented(rows, angles)
    overlaps = np.array([[literal_probiou(one, other) for other in boxes] for one in boxes])
    np.testing.assert_allclose(pairwise_probiou(boxes, boxes), overlaps, atol=2e-3)
    is_beaten = ((overlaps > threshold) & (rows[:, None, 4] < rows[:, 4]) & (rows[:, None, 5] == rows[:, 5])).any(
        axis=1
    )
    kept = suppress(rows, Rules(iou=threshold, nms="fast"), np.zeros(2, np.float32), angles)[1]
    assert sorted(kept) == np.flatnonzero(~is_beaten).tolist()


def test_tens_of_thousands_of_candidates_lose_no_box():
    x, y = np.mgrid[:150, :100].reshape(2, -1) * 10
    apart = np.column_stack([x, y, x + 8, y + 8, np.linspace(0.9, 0.5, len(x)), 0 * x]).astype(np.float32)
    shadows = apart - np.array([0.5, 0, 0, 0, 0.2, 0], np.float32)
    kept, _, truncated = suppress(np.vstack([shadows, apart, shadows]), Rules(max_det=10**30), np.zeros(1, np.float32))
    np.testing.assert_array_equal(kept, apart)
    assert not truncated
