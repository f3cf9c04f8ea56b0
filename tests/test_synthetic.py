import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk import OptionError
from edgesdk.datasets import load_labelled_set
from edgesdk.shapes.boxes import pairwise_iou
from edgesdk.synthetic import NAMES, steel_strip, write_yolo_set


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 1000))
def test_boxes_hold_all_that_differs_from_the_clean_frame(width, height, seed):
    frame, clean = (steel_strip(width, height, seed=seed, defects=count) for count in (5, 0))
    changed = frame.image != clean.image
    assert frame.image.shape == (height, width)
    assert np.array_equal(pairwise_iou(frame.boxes, frame.boxes), np.eye(len(frame.boxes)))
    for left, top, right, bottom in frame.boxes.astype(int):
        assert changed[top:bottom, left:right].any()
        changed[top:bottom, left:right] = False
    assert not changed.any()


def test_defects_grow_with_the_frame_and_those_too_large_are_left_out():
    assert np.ptp(steel_strip(3000, 1500, defects=3).boxes.reshape(-1, 2, 2), axis=1).min() > 40
    assert len(steel_strip(64, 64, scale=1e6).boxes) == 0


def test_the_seed_decides_the_frame():
    first, again, other = (steel_strip(seed=seed).image for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("mistake", [{"width": 0}, {"height": 10**9}, {"seed": -1}, {"defects": -1}, {"scale": 0}])
def test_bad_arguments_are_refused(mistake):
    with pytest.raises(OptionError):
        steel_strip(**mistake)


def test_a_written_set_reads_back(tmp_path):
    pytest.importorskip("yaml")
    data = write_yolo_set(tmp_path, train=10, val=2, width=160, height=96)
    train, val = (load_labelled_set(data, split) for split in ("train", "val"))
    assert train.names == list(NAMES)
    assert [len(sample.boxes) > 0 for sample in train.samples] == [True] * 9 + [False]
    assert len({sample.image.read_bytes() for sample in train.samples + val.samples}) == 12
    boxes = np.concatenate([sample.boxes for sample in train.samples])
    assert boxes == pytest.approx(boxes.round(), abs=1e-3)
