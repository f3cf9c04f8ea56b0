"""The C assembly of masks, against resizing whole maps; and the blocks of prototypes that it needs."""

import math

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgesdk.heads.grid import Level
from edgesdk.heads.segmenting import AnchorBasedMasks, AnchorFreeMasks, Prototypes, assemble_masks
from edgesdk.inference.letterbox import fit
from edgesdk.inference.sparse_head import blocks_covering

seeds, sides = st.integers(0, 2**32 - 1), st.integers(9, 300)


def literal(logits, box, xyxy, placement, cuts_first):
    def inside(shape, box):
        rows, columns = np.indices(shape)
        return (columns >= box[0]) & (rows >= box[1]) & (columns < box[2]) & (rows < box[3])

    step = 1 if cuts_first else math.gcd(4, *placement.rectangle)
    values = inside(logits.shape, box / 4) / (1 + np.exp(-logits)) - 0.5 if cuts_first else logits
    left, top, width, height = (side // step for side in placement.rectangle)
    values = cv2.resize(
        cv2.resize(values, None, fx=4 // step, fy=4 // step)[top:, left:][:height, :width], placement.frame
    )
    return values if cuts_first else np.where(inside(values.shape, xyxy), values, -1)


@given(seeds, sides, sides, st.sampled_from([AnchorFreeMasks, AnchorBasedMasks]))
def test_masks_are_those_of_whole_maps_and_read_only_the_prototypes_that_they_ask_for(seed, width, height, kind):
    random, placement = np.random.default_rng(seed), fit((width, height), (96, 64))
    prototypes = random.normal(size=(3, 16, 24)).astype(np.float32)
    box = np.sort(random.uniform(-5, (100, 70), (2, 2)), axis=0).reshape(4)
    kept = np.array([[*box, 0.9, 0, *random.normal(size=3)]], np.float32)
    xyxy = placement.to_frame(kept[:, :4])

    def only_these(windows):
        left, top, right, bottom = np.maximum(windows[0], 0)
        given = np.full_like(prototypes, 1e9)
        given[:, top:bottom, left:right] = prototypes[:, top:bottom, left:right]
        return given

    head = kind(1, (Level(8, "", ""),), prototypes=Prototypes(3))
    (crop,) = assemble_masks(head, kept, xyxy, placement, only_these)
    found = np.zeros((height, width), bool)
    found[crop.place] = crop.pixels
    expected = literal(np.tensordot(kept[0, 6:], prototypes, 1), kept[0, :4], xyxy[0], placement, kind.cuts_first)
    assert np.abs(expected[found != (expected > 0)]).max(initial=0) < 1e-4
    assert crop.area == found.sum()


@given(seeds, st.integers(9, 40), st.integers(9, 40), st.integers(1, 4))
def test_blocks_cover_the_windows_and_lie_on_the_map(seed, width, height, count):
    windows = np.sort(np.random.default_rng(seed).integers(0, 45, (count, 2, 2)), axis=1).reshape(-1, 4)
    covered = np.zeros((height, width), bool)
    for left, top in blocks_covering(windows, 9, (width, height)):
        assert covered[top : top + 9, left : left + 9].shape == (9, 9)
        covered[top : top + 9, left : left + 9] = True
    assert all(covered[top:bottom, left:right].all() for left, top, right, bottom in windows)
    assert len(blocks_covering(np.array([[1, 0, 9, 9]]), 9, (width, height))) == 1
