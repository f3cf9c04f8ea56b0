import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edgesdk.shapes.masks import MaskCrop, one_polygon, pairwise_mask_iou
from edgesdk.shapes.run_lengths import from_run_lengths, to_run_lengths

SIZE = (24, 16)


@st.composite
def crops(draw):
    left, top = draw(st.integers(0, 23)), draw(st.sampled_from([0, 0, 3, 15]))
    shape = draw(st.sampled_from([16 - top, 1])), draw(st.integers(1, 24 - left))
    return MaskCrop.of(draw(arrays(bool, shape)), left, top)


def full(crop):
    frame = np.zeros(SIZE[::-1], bool)
    frame[crop.place] = crop.pixels
    return frame


@given(crops(), crops())
def test_crops_behave_as_whole_frames(one, other):
    both, either = full(one) & full(other), full(one) | full(other)
    assert np.array_equal(full(MaskCrop.union([one, other])), either)
    assert pairwise_mask_iou([one], [other])[0, 0] == pytest.approx(both.sum() / max(either.sum(), 1))
    assert one.cut_to((3, 2, 20, 9)).area == full(one)[2:9, 3:20].sum()


@given(crops())
def test_run_lengths_are_cocos(crop):
    coco = pytest.importorskip("faster_coco_eval.core.mask")
    text = to_run_lengths(crop, SIZE)
    assert text == coco.encode(np.asfortranarray(full(crop), np.uint8))["counts"].decode()
    assert np.array_equal(full(from_run_lengths(text, SIZE)), full(crop))


@given(crops().filter(lambda crop: crop.area))
def test_polygons_hold_the_mask_and_add_only_its_holes(crop):
    filled = MaskCrop.filling(crop.polygons(), SIZE)
    assert filled.shared_area(crop) == crop.area
    assert [part.tolist() for part in filled.polygons()] == [part.tolist() for part in crop.polygons()]
    assert MaskCrop.filling([one_polygon(crop.polygons())], SIZE).shared_area(crop) == crop.area
