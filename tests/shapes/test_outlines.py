"""What holds for every kind of outline."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk import Detections
from edgesdk.shapes.boxes import oriented
from edgesdk.shapes.masks import MaskCrop, as_column
from edgesdk.shapes.outlines import Masks, OrientedBoxes, Outlines

kinds = pytest.mark.parametrize("kind", ["boxes", "oriented boxes", "masks"])
boxes = st.tuples(st.integers(0, 50), st.integers(0, 50), st.integers(2, 40), st.integers(2, 40)).map(
    lambda box: (*box[:2], box[0] + box[2], box[1] + box[3])
)


def filling(kind, *listed):
    xyxy = np.float32(listed).reshape(-1, 4)
    masks = [MaskCrop.of(np.ones((y2 - y1, x2 - x1), bool), x1, y1) for x1, y1, x2, y2 in listed]
    every = Outlines(xyxy), OrientedBoxes.of(oriented(xyxy, np.zeros(len(xyxy)))), Masks(xyxy, as_column(masks))
    return next(each for each in every if each.kind == kind)


@kinds
@given(box=boxes, right=st.integers(-9, 99), down=st.integers(-9, 99))
def test_it_moves_whole(kind, box, right, down):
    before, there = filling(kind, box), filling(kind, np.add(box, [right, down] * 2).tolist())
    assert before.moved(right, down).agrees_with(there, 1e-3).all()
    assert before.moved(right, down).overlaps(there) > 0.99
    assert before.agrees_with(there, 1e-3).all() == (right == down == 0)


@kinds
@given(box=boxes)
def test_its_two_halves_join_to_the_whole(kind, box):
    whole, middle = filling(kind, box), (box[1] + box[3]) // 2
    halves = [vars(whole.cut_to_rows(*rows)) for rows in ((0, middle), (middle, 99))]
    both = type(whole)(**{name: np.concatenate([half[name] for half in halves]) for name in halves[0]})
    assert both.areas() == pytest.approx([(box[2] - box[0]) * rows for rows in (middle - box[1], box[3] - middle)])
    assert both.joined([np.arange(2)], whole.xyxy).areas() == pytest.approx(whole.areas())


@kinds
def test_another_kind_is_compared_by_its_box(kind):
    ours, plain = filling(kind, (0, 0, 10, 10)), filling("boxes", (0, 0, 10, 20))
    assert ours.overlaps(plain) == plain.overlaps(ours) == pytest.approx(0.5)


@kinds
@pytest.mark.parametrize("count", [0, 2])
def test_a_result_keeps_its_kind_and_can_be_written(kind, count):
    outlines = filling(kind, *[(1, 2, 30, 9)] * count)
    columns = {"confidence": np.ones(count, "f4"), "class_id": np.zeros(count, int), "class_name": np.full(count, "a")}
    found = pickle.loads(pickle.dumps(Detections(**vars(outlines), **columns, frame_size=(40, 20))))
    assert found.outlines.kind == found[:0].outlines.kind == kind
    assert len(found.to_dict()["detections"]) == len(found.to_coco()) == found.to_yolo().count("\n") == count
    assert found.draw(np.zeros((20, 40), np.uint8)).any() == bool(count)
