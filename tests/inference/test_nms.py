"""The C NMS, against a slow and literal statement of it."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk.heads.rules import NmsKind, Rules
from edgesdk.inference.nms import suppress

seeds = st.integers(0, 2**32 - 1)


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def literal_nms(rows, rules):
    def overlap(a, b):
        return iou(a, b) if rules.agnostic or a[5] == b[5] else 0

    waiting, kept = rows.tolist(), []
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


def test_tens_of_thousands_of_candidates_lose_no_box():
    x, y = np.mgrid[:150, :100].reshape(2, -1) * 10
    apart = np.column_stack([x, y, x + 8, y + 8, np.linspace(0.9, 0.5, len(x)), 0 * x]).astype(np.float32)
    shadows = apart - np.array([0.5, 0, 0, 0, 0.2, 0], np.float32)
    kept, _, truncated = suppress(np.vstack([shadows, apart, shadows]), Rules(max_det=10**30), np.zeros(1, np.float32))
    np.testing.assert_array_equal(kept, apart)
    assert not truncated
