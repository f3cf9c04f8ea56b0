import json
import pickle

import numpy as np
import pytest

from edgesdk import Detection, Detections, FrameError

FOUND = Detections(
    np.array([[10, 20, 50, 60], [100, 0, 200, 100]], np.float32),
    np.array([0.75, 0.5], np.float32),
    np.array([1, 0]),
    np.array(["划痕", "pit"]),
    (200, 100),
)


def test_it_is_a_sequence_of_boxes():
    assert list(FOUND) == [Detection((10, 20, 50, 60), 0.75, 1, "划痕"), Detection((100, 0, 200, 100), 0.5, 0, "pit")]
    assert FOUND[FOUND.confidence < 0.6] == FOUND[1] == FOUND[-1:] == FOUND[[1]] != FOUND[0]
    assert not FOUND[FOUND.confidence > 1]
    assert pickle.loads(pickle.dumps(FOUND)) == FOUND
    assert "pit 0.50 at [100, 0, 200, 100]" in repr(FOUND)


def test_text_forms():
    first = {"xyxy": [10, 20, 50, 60], "confidence": 0.75, "class_id": 1, "class_name": "划痕"}
    assert json.loads(FOUND[0].to_json()) == {"width": 200, "height": 100, "truncated": False, "detections": [first]}
    assert FOUND[0].to_coco(7) == [{"image_id": 7, "category_id": 1, "bbox": [10, 20, 40, 40], "score": 0.75}]
    assert FOUND.to_yolo() == "1 0.150000 0.400000 0.200000 0.400000\n0 0.750000 0.500000 0.500000 1.000000\n"
    assert FOUND[0].to_yolo(confidence=True).split()[-1] == "0.750000"
    assert FOUND[:0].to_yolo() == ""


def test_drawing_marks_a_copy():
    frame = np.full((100, 200), 9, np.uint8)
    picture = FOUND.draw(frame)
    assert (frame == 9).all()
    assert (picture[60, 10:50] != 9).any(axis=1).all()
    assert (picture[30:55, 15:45] == 9).all()
    np.testing.assert_array_equal(FOUND.draw(frame, color="rgb"), picture[..., ::-1])
    np.testing.assert_array_equal(FOUND.draw(frame.astype(np.uint16) << 4, bit_depth=12), picture)
    with pytest.raises(FrameError, match="200, 100"):
        FOUND.draw(frame.T)


def test_an_oriented_box_has_its_true_length_in_millimetres():
    columns = np.zeros((1, 4), np.float32), np.ones(1, np.float32), np.zeros(1, np.int64), np.array(["scratch"])
    found = Detections(*columns, (99, 99), xywhr=np.float32([[50, 50, 50, 5, np.arctan2(4, 3)]]), pixel_size=(0.2, 0.1))
    assert found.size_mm[0] == pytest.approx([np.hypot(30 * 0.2, 40 * 0.1), np.hypot(4 * 0.2, 3 * 0.1)])
    assert found.area_mm2[0] == pytest.approx(5)
