"""Tile geometry and joining, with a perfect detector in place of the network."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesdk.inference.tiling import seams
from edgesdk.inference.tiling.grid import Grid
from edgesdk.shapes.outlines import Outlines

MARGIN = 3
PAIR = Grid.covering((1152, 640), (640, 640), 0.2)
"""Two tiles that share the columns from 512 to 640."""

overlaps = st.sampled_from([0, 0.05, 0.2, 0.5, 0.75])


def rows(*boxes):
    return np.array(boxes, np.float32).reshape(-1, 6)


def as_tiles_see(defects, grid):
    seen = []
    for window in grid.windows:
        pieces = np.hstack([defects[:, :4].clip(window[:2] * 2, window[2:] * 2), defects[:, 4:]]).astype(np.float32)
        seen.append(pieces[(pieces[:, 2:4] > pieces[:, :2]).all(axis=1)])
    return seen


def joined(found, grid=PAIR, agnostic=False):
    tiles = np.repeat(np.arange(len(found)), list(map(len, found)))
    boxes = np.concatenate(found)
    groups = seams.join(boxes, tiles, grid, MARGIN, agnostic, Outlines(boxes[:, :4]))
    return sorted(groups.boxes[~groups.is_sliver].tolist())


@given(st.integers(1, 3000), st.integers(1, 700), overlaps)
def test_tiles_cover_a_side_with_the_overlap_and_none_to_spare(length, side, overlap):
    spans = Grid.covering((length, 1), (side, 1), overlap).columns
    shared = min(round(side * overlap), side - 1)
    assert (spans[0][0], spans[-1][1]) == (0, length)
    assert {end - start for start, end in spans} == {min(side, length)}
    assert all(start < later <= end - shared for (start, end), (later, _) in itertools.pairwise(spans))
    assert len(spans) == 1 or side + (len(spans) - 2) * (side - shared) < length


@given(st.integers(1, 300), st.integers(1, 200), overlaps)
def test_neighbours_are_exactly_the_tiles_that_meet(width, height, overlap):
    grid = Grid.covering((width, height), (96, 64), overlap)
    pairs = itertools.combinations(enumerate(grid.windows), 2)
    meeting = [(i, j) for (i, a), (j, b) in pairs if all(a[k] <= b[k + 2] and b[k] <= a[k + 2] for k in (0, 1))]
    assert sorted(grid.neighbours()) == meeting


@given(st.integers(0, 10_000), st.sampled_from([0, 0.05, 0.2, 0.5]), st.sampled_from([20, 90, 400]))
def test_defects_of_any_size_come_back_whole_and_apart(seed, overlap, largest):
    random, grid, defects = np.random.default_rng(seed), Grid.covering((560, 420), (160, 128), overlap), []
    # With no overlap, two defects that face each other across a seam cannot be told from one.
    gap = 1 if overlap >= 0.2 else 4 * MARGIN
    for _ in range(60):
        size = random.integers(2, largest, 2)
        low = random.integers(0, (560, 420) - size + 1)
        if all(max(*(low - other[2:4]), *(other[:2] - low - size)) >= gap for other in defects):
            defects.append([*low, *(low + size), random.uniform(0.3, 1), random.integers(2)])
    assert joined(as_tiles_see(rows(*defects), grid), grid) == sorted(rows(*defects).tolist())


def test_a_slanting_scratch_is_one_box():
    found = [rows([100, 50, 640, 320, 0.5, 0]), rows([512, 256, 1100, 550, 0.75, 0])]
    assert joined(found) == [[100, 50, 1100, 550, 0.75, 0]]


def test_a_piece_that_stops_short_of_the_seam_is_still_joined():
    found = [rows([100, 50, 625, 60, 0.75, 0]), rows([512, 50, 900, 60, 0.5, 0])]
    assert joined(found) == [[100, 50, 900, 60, 0.75, 0]]


def test_pits_that_touch_stay_two_even_if_one_tile_saw_them_as_one():
    pits = rows([600, 100, 620, 120, 0.75, 0], [620, 100, 640, 120, 0.75, 0])
    assert joined([rows([600, 100, 640, 120, 0.5, 0]), pits]) == pits.tolist()


def test_the_tile_that_saw_a_defect_whole_gives_its_box_and_class():
    whole = rows([630, 100, 660, 120, 0.5, 0])
    assert joined([rows([628, 98, 640, 125, 0.75, 0]), whole]) == [[630, 100, 660, 120, 0.75, 0]]
    assert joined([rows([630, 100, 640, 120, 0.75, 1]), whole]) == whole.tolist()


@pytest.mark.parametrize("box", [[550, 100, 570, 120], [400, 100, 640, 120], [0, 0, 20, 20]])
def test_what_only_one_tile_found_is_kept(box):
    assert joined([rows([*box, 0.5, 0]), rows()]) == [[*box, 0.5, 0]]


def test_classes_are_joined_only_if_nms_is_agnostic():
    found = [rows([550, 100, 570, 120, 0.5, 0]), rows([550, 100, 570, 120, 0.75, 1])]
    assert len(joined(found)) == 2
    assert joined(found, agnostic=True) == found[1].tolist()


def test_the_whole_frame_adds_only_large_boxes_that_tiles_lack():
    tiled = rows([0, 0, 300, 300, 0.75, 0], [500, 0, 800, 300, 0.25, 0])
    overall = rows(
        [5, 0, 300, 300, 0.5, 0], [505, 0, 800, 300, 0.5, 0], [0, 400, 900, 450, 0.5, 1], [9, 9, 20, 20, 1, 1]
    )
    assert seams.add_large(tiled, overall, (128, 128), False).tolist() == [tiled[0].tolist(), *overall[1:3].tolist()]


def test_comparisons_grow_in_proportion_to_boxes(monkeypatch):
    honest, compared = seams._shared_area, []
    monkeypatch.setattr(seams, "_shared_area", lambda *boxes: compared.append((area := honest(*boxes)).size) or area)

    def comparisons_for_each_box(side):
        corners = np.mgrid[0:side:40, 0:side:40].reshape(2, -1).T
        defects = np.hstack([corners, corners + 20, np.full((len(corners), 2), (0.5, 0))])
        grid = Grid.covering((side, side), (640, 640), 0.2)
        compared.clear()
        assert len(joined(as_tiles_see(defects, grid), grid)) == len(defects)
        return sum(compared) / len(defects)

    assert comparisons_for_each_box(128 + 512 * 15) < 1.5 * comparisons_for_each_box(128 + 512 * 5)


@pytest.mark.parametrize("other_class", [0, 1])
def test_two_tiles_do_not_each_defer_to_the_other(other_class):
    found = joined([rows([520, 100, 640, 120, 0.75, 0]), rows([512, 100, 630, 120, 0.5, other_class])])
    assert [box[:4] for box in found] in ([[512, 100, 640, 120]], [[512, 100, 630, 120], [520, 100, 640, 120]])


@settings(max_examples=300)
@given(st.integers(0, 10_000), st.sampled_from([0.2, 0.1, 0.5]), st.sampled_from([6, 2, 12]))
def test_no_defect_vanishes_under_a_detector_that_jitters(seed, overlap, jitter):
    random, grid = np.random.default_rng(seed), Grid.covering((288, 230), (160, 128), overlap)
    # About as wide as a strip that two tiles share, which is where each may take its own piece for the cut one.
    (left, _), (_, right) = grid.columns[1], grid.columns[0]
    top = random.integers(0, 200)
    defect = rows([left + random.integers(7), top, right - random.integers(7), top + 30, 0.5, 0])
    seen = as_tiles_see(defect, grid)
    for boxes, window in zip(seen, grid.windows, strict=True):
        boxes[:, :4] = (boxes[:, :4] + random.uniform(-jitter, jitter, 4)).clip(window[:2] * 2, window[2:] * 2)
    seen = [boxes[(boxes[:, 2:4] > boxes[:, :2]).all(axis=1)] for boxes in seen]
    if sum(map(len, seen)) == sum(map(len, as_tiles_see(defect, grid))):
        assert joined(seen, grid)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([400, 100, 628, 113], [513, 108, 760, 121]),  # each stops short of its tile's edge
        ([440, 100, 535, 111], [525, 98, 700, 116]),  # they have little length in common
        ([560, 100, 564, 300], [562, 100, 566, 300]),  # along the seam
        ([520, 100, 620, 102], [520, 102, 620, 104]),  # thinner than a detector's error
        ([540, 100, 570, 106], [520, 100, 630, 106]),  # the better score has only a part of it
    ],
)
def test_a_thin_crack_that_two_tiles_place_differently_is_one_box_of_its_whole_length(first, second):
    (box,) = joined([rows([*first, 0.75, 0]), rows([*second, 0.5, 0])])
    length = np.max(np.maximum(first, second)[2:] - np.minimum(first, second)[:2])
    assert max(box[2] - box[0], box[3] - box[1]) == length


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([400, 100, 628, 110], [513, 110, 760, 120]),  # side by side
        ([520, 100, 620, 102], [520, 103, 620, 105]),
        ([400, 100, 560, 110], [565, 100, 760, 110]),  # end to end
        ([520, 100, 620, 110], [560, 50, 570, 150]),  # across each other
        ([480, 100, 580, 200], [570, 100, 670, 200]),  # not thin
    ],
)
def test_neighbours_stay_two_even_if_each_tile_saw_only_one(first, second):
    assert len(joined([rows([*first, 0.75, 0]), rows([*second, 0.5, 0])])) == 2
