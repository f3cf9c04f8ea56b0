"""Joining masks and oriented boxes, with a perfect detector in place of the network."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk import Detections
from edgesdk.inference.tiling.grid import Grid
from edgesdk.inference.tiling.pieces import Pieces
from edgesdk.shapes.boxes import hulls_of, least_rectangle, pairwise_probiou
from edgesdk.shapes.masks import MaskCrop, as_column

FRAME = (900, 200)


def scratch(start, end):
    return MaskCrop.of(cv2.line(np.zeros(FRAME[::-1], np.uint8), start, end, 1, 5))


def rectangle_of(mask):
    return least_rectangle(np.vstack(mask.polygons()))


def joined(masks, overlap, oriented):
    grid = Grid.covering(FRAME, (200, 200), overlap)
    return joined_from([masks[:: (-1) ** number] for number in range(len(grid.windows))], grid, oriented)


def joined_from(masks_of_tiles, grid, oriented):
    tiles = []
    for masks, window in zip(masks_of_tiles, grid.windows, strict=True):
        seen = [part for mask in masks if (part := mask.cut_to(window)).area > 20]
        boxes = np.array([rectangle_of(part) for part in seen]).reshape(-1, 5)
        xyxy = np.array([part.hull_within(np.float32(window)) for part in seen], np.float32).reshape(-1, 4)
        columns = np.full(len(seen), 0.9, np.float32), np.zeros(len(seen), np.int64), np.full(len(seen), "scratch")
        outlines = {"xywhr": boxes} if oriented else {"mask_crops": as_column(seen)}
        tiles.append(Detections(hulls_of(boxes) if oriented else xyxy, *columns, FRAME, **outlines))
    pieces = Pieces.of(tiles)
    groups = pieces.grouped(grid, 3, False)
    return pieces.joined(groups, ~groups.is_sliver)


@given(st.integers(10, 40), st.integers(60, 150), st.integers(20, 40), st.sampled_from([0, 0.2, 0.4]))
def test_two_slanting_scratches_side_by_side_come_out_whole_and_apart(top, bottom, gap, overlap):
    masks = [scratch((20, top + shift), (870, bottom + shift)) for shift in (0, gap)]
    found = joined(masks, overlap, oriented=False)
    assert sorted(mask.tobytes() for mask in found.mask) == sorted(mask.pixels.tobytes() for mask in masks)
    found = joined(masks, overlap, oriented=True)
    assert len(found) == 2
    assert (pairwise_probiou(np.array([*map(rectangle_of, masks)]), found.xywhr).max(axis=1) > 0.8).all()


def test_scratches_whose_boxes_are_alike_are_told_apart_by_where_they_cross_the_seam():
    masks = [scratch((30, 10), (300, 190)), scratch((30, 190), (300, 10))]
    assert sorted(mask.tobytes() for mask in joined(masks, 0.1, False).mask) == sorted(
        m.pixels.tobytes() for m in masks
    )


@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize("slope", [0, 0.3, -0.3])
@pytest.mark.parametrize(("aside", "count"), [(0, 1), (3, 1), (9, 2)])
def test_pieces_that_stop_short_of_the_seam_are_one_scratch_only_if_they_are_in_line(oriented, slope, aside, count):
    def piece(left, right, down):
        return scratch(*((x, round(100 + down + slope * (x - 450))) for x in (left, right)))

    grid = Grid([(0, 500), (400, 900)], [(0, 200)])
    found = joined_from([[piece(200, 455, 0)], [piece(440, 700, aside)]], grid, oriented)
    assert len(found) == count
    assert [found.xyxy[:, 0].min(), found.xyxy[:, 2].max()] == pytest.approx([200, 700], abs=5)
